#include "core/state.hpp"

#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "core/settings.hpp"

namespace xe::sim {

void violation(const std::string& what) {
  ++counts().violations;
  std::fprintf(stderr, "xe_sim: violation in process %d: %s\n", getpid(), what.c_str());
  if (settings().abort_on_violation) std::abort();
}

std::string hex(uint64_t number) {
  char text[24];
  std::snprintf(text, sizeof text, "0x%" PRIx64, number);
  return text;
}

}  // namespace xe::sim
