/* Settings, counts and planned failures. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shim.h"
#include "xe_shim.h"

static const char* const names[COUNTERS] = {
#define SHIM_NAME(name) #name,
    SHIM_COUNTERS(SHIM_NAME)
#undef SHIM_NAME
};

static _Atomic uint64_t counts[COUNTERS];

static struct {
  _Atomic int verb;
  _Atomic uint64_t first_call;
  _Atomic uint64_t last_call;
  _Atomic int error;
} plan = {COUNTERS, 0, 0, 0};

_Noreturn void reject(const char* what, const char* text) {
  fprintf(stderr, "xe_shim: %s: '%s'\n", what, text);
  abort();
}

static enum counter counter_named(const char* name, size_t length) {
  for (int i = 0; i < COUNTERS; ++i) {
    if (strlen(names[i]) == length && strncmp(names[i], name, length) == 0) return i;
  }
  reject("no such verb or count", name);
}

void count(enum counter counter, uint64_t amount) { counts[counter] += amount; }

void record(enum counter counter, uint64_t value) { counts[counter] = value; }

uint64_t xe_shim_count(const char* name) { return counts[counter_named(name, strlen(name))]; }

void xe_shim_fail(const char* rule) {
  plan.verb = COUNTERS;
  if (*rule == '\0') return;
  const char* colon = strchr(rule, ':');
  if (colon == NULL) reject("a failure is VERB:N[+][:ERRNO], not", rule);
  const enum counter verb = counter_named(rule, colon - rule);
  char* rest = NULL;
  plan.first_call = counts[verb] + strtoull(colon + 1, &rest, 10);
  plan.last_call = *rest == '+' ? UINT64_MAX : plan.first_call;
  rest += *rest == '+';
  plan.error = *rest == ':' ? (int)strtol(rest + 1, &rest, 10) : EIO;
  if (*rest != '\0' || plan.error <= 0) reject("a failure is VERB:N[+][:ERRNO], not", rule);
  plan.verb = verb;
}

int enter(enum counter verb) {
  const uint64_t call = ++counts[verb];
  if (verb < COUNT_ibv_post_send && setting("XE_SHIM_DELAY_US", 0) > 0) {
    usleep(setting("XE_SHIM_DELAY_US", 0));
  }
  if (plan.verb != (int)verb || call < plan.first_call || call > plan.last_call) return 0;
  count(COUNT_failures, 1);
  return errno = plan.error;
}

long setting(const char* name, long fallback) {
  const char* text = getenv(name);
  if (text == NULL) return fallback;
  char* rest = NULL;
  const long value = strtol(text, &rest, 10);
  if (rest == text || *rest != '\0') reject(name, text);
  return value;
}

bool any_setting(void) {
  for (char** entry = environ; *entry != NULL; ++entry) {
    if (strncmp(*entry, "XE_SHIM_", strlen("XE_SHIM_")) == 0) return true;
  }
  return false;
}

/* Not RTLD_NEXT: the library usually comes with a plugin, outside the global scope. */
void* find_real(const char* name, void** cached) {
  void* function = __atomic_load_n(cached, __ATOMIC_RELAXED);
  if (function != NULL) return function;
  void* library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
  function = library != NULL ? dlsym(library, name) : NULL;
  if (function == NULL) reject("libibverbs is not loaded, or lacks", name);
  __atomic_store_n(cached, function, __ATOMIC_RELAXED);
  return function;
}

__attribute__((constructor)) static void read_plan(void) {
  const char* rule = getenv("XE_SHIM_FAIL");
  if (rule != NULL) xe_shim_fail(rule);
}

__attribute__((destructor)) static void print_counts(void) {
  if (counts[COUNT_ibv_open_device] == 0 || !setting("XE_SHIM_STATS", 0)) return;
  char line[64 * COUNTERS];
  int length = sprintf(line, "xe_shim: pid=%d", getpid());
  for (int i = 0; i < COUNTERS; ++i) {
    length += sprintf(line + length, " %s=%" PRIu64, names[i], (uint64_t)counts[i]);
  }
  fprintf(stderr, "%s\n", line);
}
