// Where finished operations are reported: completion queues and counters.
#pragma once

#include <rdma/fi_eq.h>

#include <deque>
#include <string>
#include <vector>

#include "base/bell.hpp"
#include "base/error.hpp"

namespace xe::proto {

// Every CQ format is a prefix of `entry`.
struct Report {
  fi_cq_tagged_entry entry;
  fi_addr_t source;
};

struct FailureReport {
  Report report;
  Error error;
  size_t overflow = 0;    // Bytes that did not fit the receive buffer.
  uint64_t position = 0;  // How many successes came before it.
};

// Grows rather than overflow. Successes and failures are read in the order they happened.
class CompletionQueue {
 public:
  CompletionQueue(Bell& bell, size_t capacity);

  void push(const Report& report) {
    if (tail_ - head_ > mask_) [[unlikely]]
      grow();
    ring_[tail_++ & mask_] = report;
    bell_.ring();
  }
  void push_failure(const Report& report, Error error, size_t overflow = 0);

  // Successes that can be read before the next failure.
  size_t ready() const { return std::min(tail_, next_failure_) - head_; }
  const Report& pop() { return ring_[head_++ & mask_]; }

  bool failure_is_next() const { return next_failure_ == head_; }
  FailureReport pop_failure();

 private:
  static constexpr uint64_t kNoFailure = UINT64_MAX;

  void grow();

  std::vector<Report> ring_;
  uint64_t mask_;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  uint64_t next_failure_ = kNoFailure;
  Bell& bell_;
  std::deque<FailureReport> failures_;
};

// The two values of a libfabric counter.
struct Tally {
  void add(bool succeeded) {
    ++(succeeded ? successes : failures);
    bell.ring();
  }

  Bell& bell;
  uint64_t successes = 0;
  uint64_t failures = 0;
};

// Where one class of operation reports; either may be missing.
struct Outlet {
  void succeed(const Report& report, bool wants_entry) const {
    if (wants_entry && queue != nullptr) queue->push(report);
    if (tally != nullptr) tally->add(true);
  }
  // A failure gets an entry whether or not one was asked for.
  void fail(const Report& report, Error error, size_t overflow = 0) const;

  CompletionQueue* queue = nullptr;
  Tally* tally = nullptr;
};

struct Outlets {
  Outlet send;
  Outlet receive;
  Outlet read;
  Outlet write;
  Outlet remote_read;
  Outlet remote_write;
};

}  // namespace xe::proto
