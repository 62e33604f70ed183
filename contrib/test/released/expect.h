/* The one assertion of the programs in this folder. Unlike assert, it cannot be compiled out. */
#ifndef EXPECT_H
#define EXPECT_H

#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) expect_at(condition, #condition, __FILE__, __LINE__)

static inline void expect_at(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
  exit(1);
}

#endif
