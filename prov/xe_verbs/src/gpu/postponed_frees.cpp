#include "gpu/postponed_frees.hpp"

#include <atomic>
#include <mutex>
#include <vector>

#include "gpu/reclaimer.hpp"

namespace xe::gpu {
namespace {

struct Postponed {
  std::mutex mutex;  // It is held during the frees, so that no wait begins.
  std::atomic<size_t> waits = 0;
  std::vector<std::function<void()>> frees;
};

Postponed& postponed() {
  static Postponed& instance = *new Postponed;
  return instance;
}

void run_frees() {
  auto& [mutex, waits, frees] = postponed();
  const std::lock_guard lock(mutex);
  for (; waits == 0 && !frees.empty(); frees.pop_back()) frees.back()();
}

}  // namespace

void begin_list_wait() {
  const std::lock_guard lock(postponed().mutex);
  ++postponed().waits;
}

void end_list_wait() {
  auto& [mutex, waits, frees] = postponed();
  const std::lock_guard lock(mutex);
  if (--waits == 0 && !frees.empty()) reclaim_later(run_frees);
}

bool has_list_wait() { return postponed().waits != 0; }

void free_between_list_waits(std::function<void()> free) {
  auto& [mutex, waits, frees] = postponed();
  const std::lock_guard lock(mutex);
  frees.push_back(std::move(free));
  if (waits == 0) reclaim_later(run_frees);
}

}  // namespace xe::gpu
