// The state that all the endpoints of one domain share. The domain's lock protects it.
#pragma once

#include <algorithm>
#include <deque>

#include "rdm/bounce.hpp"
#include "rdm/regions.hpp"
#include "rdm/request.hpp"
#include "util/wakeup_signal.hpp"

namespace xe::rdm {

// Serialises the atomics on device memory that need the copy engine. Each one copies its target to
// the host and back, so two that overlapped in time could lose an update.
class AtomicQueue {
 public:
  bool empty() const { return requests_.empty(); }
  void push(Request& request) { requests_.push_back(&request); }
  // Returns whether `request`, which is in the queue, is the one that may run.
  bool is_first(const Request& request) const { return requests_.front() == &request; }

  // Removes `request`, which is in the queue, and schedules whichever is then first.
  void remove(const Request& request) {
    requests_.erase(std::find(requests_.begin(), requests_.end(), &request));
    if (!requests_.empty()) requests_.front()->schedule();
  }

 private:
  std::deque<Request*> requests_;
};

// Owned by fi::Domain, and outlives the domain's endpoints.
class DomainResources {
 public:
  // Wakes the threads that sleep on any of the domain's completion queues or counters.
  WakeupSignal& wakeup() { return wakeup_; }
  Regions& regions() { return regions_; }
  BouncePool& bounce_pool() { return bounce_pool_; }
  AtomicQueue& atomic_queue() { return atomic_queue_; }

 private:
  WakeupSignal wakeup_;
  Regions regions_;
  BouncePool bounce_pool_;
  AtomicQueue atomic_queue_;
};

}  // namespace xe::rdm
