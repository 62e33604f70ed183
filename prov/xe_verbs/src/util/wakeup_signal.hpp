#pragma once

#include <atomic>
#include <mutex>
#include <vector>

namespace xe {

// How any thread wakes the threads that sleep on one domain.
class WakeupSignal {
 public:
  // The next ring makes this eventfd readable. The caller looks for work once more afterwards.
  void listen(int event_fd);
  void forget(int event_fd);

  // Costs one load while nobody listens.
  void notify() {
    if (has_listeners_.load()) wake_listeners();
  }

 private:
  void wake_listeners();

  std::atomic<bool> has_listeners_{false};
  std::mutex mutex_;
  std::vector<int> listeners_;
};

}  // namespace xe
