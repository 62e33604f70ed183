// Tells Transport::poll that it has slow work to do: a connection has arrived, a peer has gone, or
// the periodic check is due. While the flag is clear, all of that costs a poll one load.
#pragma once

#include <atomic>

#include "util/wakeup_signal.hpp"

namespace xe::shm {

class AsyncEventFlag {
 public:
  explicit AsyncEventFlag(WakeupSignal& wakeup) : wakeup_(wakeup) {}

  // Sets the flag and wakes any thread that sleeps on the domain. Any thread may call this.
  void raise() {
    set();
    wake_sleepers();
  }

  // Sets the flag without a wake-up, for the polling thread's own use.
  void set() { is_set_.store(true); }

  // Wakes sleepers without setting the flag. An ordinary poll is enough to find a packet.
  void wake_sleepers() { wakeup_.notify(); }

  void wake_service() { wakeup_.service().request(); }

  bool is_set() const { return is_set_.load(std::memory_order_relaxed); }

  // Call this before handling the events, so that one which arrives meanwhile is not lost.
  void clear() { is_set_.store(false); }

 private:
  WakeupSignal& wakeup_;
  std::atomic<bool> is_set_{false};
};

}  // namespace xe::shm
