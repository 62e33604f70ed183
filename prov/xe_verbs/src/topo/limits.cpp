// Reads and probes the locked-memory limit.
#include "topo/limits.hpp"

#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/bytes.hpp"

namespace xe::topo {
namespace {

// This is enough to send and receive one remote buffer of the largest size at once.
constexpr uint64_t kAmple = 2 * kGiB;
constexpr const char* kFix =
    "raise the locked-memory limit (ulimit -l unlimited, or memlock in limits.conf)";

}  // namespace

uint64_t locked_memory_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

// Tries to lock more than the limit. Reading the capabilities would not do, because a user
// namespace shows some that do not count here. The mapping is PROT_NONE, so no page is touched.
bool locked_memory_is_limited() {
  const uint64_t limit = locked_memory_limit();
  if (limit == RLIM_INFINITY) return false;
  const size_t excess = limit + kMiB;
  void* probe = ::mmap(nullptr, excess, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_LOCKED, -1, 0);
  if (probe == MAP_FAILED) return true;
  ::munmap(probe, excess);
  return false;
}

Check check_locked_memory() {
  const uint64_t limit = locked_memory_limit();
  if (limit >= kAmple) return {};
  return Problem{fmt::format("locked memory is limited to {} KiB", limit / kKiB), kFix};
}

Problem locked_memory_exhausted() { return {"locked memory has run out", kFix}; }

}  // namespace xe::topo
