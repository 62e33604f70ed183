// Has the async thread drive the other provider while the application is not polling. That provider
// accepts connections, sends and serves reads only while some thread calls it.
#pragma once

#include <atomic>
#include <optional>

#include "transport/fallback/core_endpoint.hpp"
#include "util/async_thread.hpp"
#include "util/wakeup_signal.hpp"

namespace xe::fallback {

// Until the endpoint is first used, nothing polls it and no timer runs. So a job within one node
// pays one load for each poll.
class Watcher {
 public:
  Watcher(CoreEndpoint& core, WakeupSignal& wakeup) : core_(core), wakeup_(wakeup) {}
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher() { stop(); }

  Status start();
  void stop();

  bool is_in_use() const { return is_in_use_.load(std::memory_order_relaxed); }
  void begin_use();

  // While it is set, the transport has work that no arrival will remind it of.
  void set_poll_due(bool due) { is_poll_due_.store(due, std::memory_order_relaxed); }
  void note_poll() { was_polled_.store(true, std::memory_order_relaxed); }
  // Returns true about once a second.
  bool take_tick() {
    return tick_due_.load(std::memory_order_relaxed) && tick_due_.exchange(false);
  }

  // Has the next activity wake the threads that sleep.
  void arm();

 private:
  Status watch();
  void look();
  void on_timer();

  CoreEndpoint& core_;
  WakeupSignal& wakeup_;
  std::atomic<bool> is_in_use_{false};
  std::atomic<bool> was_polled_{false};
  std::atomic<bool> is_poll_due_{false};
  std::atomic<bool> tick_due_{false};
  // These are used under the async thread's lock.
  Clock::time_point next_tick_;
  std::optional<AsyncHandler> readable_;
  std::optional<AsyncHandler> timer_;
};

}  // namespace xe::fallback
