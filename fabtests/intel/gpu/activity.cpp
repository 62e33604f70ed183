#include "gpu/activity.hpp"

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "machine/common.hpp"

namespace xe::intel {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

struct Activity {
  std::mutex lock;
  std::condition_variable woken, idle;
  uint64_t wakes = 0;
  Clock::time_point last_wake;
  // A wake counts the stalled as working, until they have looked again.
  unsigned working = 0, stalled = 0;

  void wake() {
    ++wakes;
    last_wake = Clock::now();
    working += std::exchange(stalled, 0);
    woken.notify_all();
  }

  void stop_working() {
    if (--working == 0) idle.notify_all();
  }

  // Whether a wake ended it.
  bool nap(std::unique_lock<std::mutex>& held) {
    const auto length = std::clamp<Clock::duration>((Clock::now() - last_wake) / 2, 20us, 50ms);
    return woken.wait_for(held, length, [this, before = wakes] { return wakes != before; });
  }
};

}  // namespace

void wake_sleepers() {
  auto& activity = the<Activity>();
  const std::lock_guard held(activity.lock);
  activity.wake();
}

bool sleep_until(const std::function<bool()>& condition, int64_t timeout_ns) {
  auto& activity = the<Activity>();
  const auto start = Clock::now();
  std::unique_lock held(activity.lock);
  while (!condition()) {
    if (timeout_ns >= 0 && Clock::now() - start >= timeout_ns * 1ns) return false;
    activity.nap(held);
  }
  return true;
}

void start_work() {
  auto& activity = the<Activity>();
  const std::lock_guard held(activity.lock);
  ++activity.working;
}

void end_work() {
  auto& activity = the<Activity>();
  const std::lock_guard held(activity.lock);
  activity.wake();
  activity.stop_working();
}

void stall_until(const std::function<bool()>& condition) {
  if (condition()) return;
  auto& activity = the<Activity>();
  std::unique_lock held(activity.lock);
  activity.wake();  // Others may be waiting for what this queue has done so far.
  while (!condition()) {
    ++activity.stalled;
    activity.stop_working();
    if (activity.nap(held)) continue;
    --activity.stalled;
    ++activity.working;
  }
}

void drain_queues() {
  auto& activity = the<Activity>();
  std::unique_lock held(activity.lock);
  activity.wake();
  activity.idle.wait(held, [&] { return activity.working == 0; });
}

}  // namespace xe::intel
