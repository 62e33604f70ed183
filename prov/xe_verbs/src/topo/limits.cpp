#include "topo/limits.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include "base/bytes.hpp"

namespace xe::topo {
namespace {

constexpr uint64_t kAmple = 2 * kGiB;  // One largest window in each direction.
constexpr const char* kFix =
    "raise the locked-memory limit (ulimit -l unlimited, or memlock in limits.conf)";

}  // namespace

uint64_t locked_memory_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

Check check_locked_memory() {
  const uint64_t limit = locked_memory_limit();
  if (limit >= kAmple) return {};
  return Problem{fmt::format("locked memory is limited to {} KiB", limit / kKiB), kFix};
}

Problem locked_memory_exhausted() { return {"locked memory has run out", kFix}; }

}  // namespace xe::topo
