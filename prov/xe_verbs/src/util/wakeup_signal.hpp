// Wakes the threads that are blocked on a domain, for example in fi_cq_sread, and holds its service
// thread.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "util/service_thread.hpp"

namespace xe {

// A thread that is about to sleep registers an eventfd, and any thread can then wake it.
class WakeupSignal {
 public:
  // Has the next notify() make `event_fd` readable, once. The caller must look for work again
  // before it sleeps, since it would miss a notify() that came just before this call.
  void listen(int event_fd);

  // Cancels listen(). Call it before closing the descriptor.
  void forget(int event_fd);

  // Wakes every registered thread. With none, it costs one load.
  void notify() {
    if (has_sleepers_.load()) wake_sleepers();
  }

  ServiceThread& service() { return service_; }

 private:
  void wake_sleepers();

  std::atomic<bool> has_sleepers_{false};
  std::mutex mutex_;
  std::vector<int> sleepers_;
  ServiceThread service_;
};

}  // namespace xe
