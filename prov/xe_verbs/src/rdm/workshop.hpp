// What the parts of one endpoint's protocol share.
#pragma once

#include <deque>
#include <vector>

#include "rdm/bounce.hpp"
#include "rdm/regions.hpp"
#include "rdm/reports.hpp"
#include "rdm/task.hpp"
#include "util/counters.hpp"
#include "util/wakeup_signal.hpp"

namespace xe::rdm {

// Shared by all the endpoints of a domain, under its lock.
struct Commons {
  WakeupSignal wakeup;
  Regions regions;
  BouncePool bounces;
  // Atomics on device memory that need the copy engine, which run strictly one after another.
  std::deque<Task*> atomic_line;
};

struct Workshop {
  explicit Workshop(Commons& commons) : commons(commons) {}

  Commons& commons;
  Outlets outlets;
  CompletionQueue* plain_receives = nullptr;  // The receives' queue, if they have no counter.
  uint64_t sent = 0;
  uint64_t received = 0;
  size_t reads = 0;  // That a link has started and not yet ended.
  CounterShare eager_bytes{Counter::eager_bytes};
  // Calls may skip the lock, and take every pointer for host memory.
  bool is_plain = false;
  bool reports_sources = false;  // FI_SOURCE
  bool orders_rma = false;       // Nothing starts while RMA to the same peer is unfinished.
  std::vector<Peer*> congested;  // Peers with something waiting to be sent.
  std::vector<std::byte> scratch;
  Scheduler tasks;
};

}  // namespace xe::rdm
