// Where finished operations are reported: completion queues and counters.
#pragma once

#include <rdma/fi_eq.h>

#include <deque>
#include <string>
#include <vector>

#include "common/bytes.hpp"
#include "common/error.hpp"

namespace xe::rdm {

// Every CQ format is a prefix of `entry`.
struct alignas(kCacheLine) Report {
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
  explicit CompletionQueue(size_t capacity);

  bool has_room() const { return tail_ != full_at_; }
  void push(const Report& report) {
    if (!has_room()) [[unlikely]]
      grow();
    push_in_room(report);
  }
  void push_in_room(const Report& report) { ring_[tail_++ & mask_] = report; }
  void push_failure(const Report& report, Error error, size_t overflow = 0);

  // Successes that can be read before the next failure.
  size_t ready() const { return std::min(tail_, next_failure_) - head_; }
  // Shows the first `count` of those to `see`.
  template <class See>
  void look(size_t count, See&& see) const {
    const size_t start = head_ & mask_;
    const size_t before_wrap = std::min(count, ring_.size() - start);
#pragma GCC unroll 4
    for (const Report& report : std::span(ring_).subspan(start, before_wrap)) see(report);
    for (const Report& report : std::span(ring_).first(count - before_wrap)) see(report);
  }
  void drop(size_t count) {
    head_ += count;
    full_at_ += count;
  }

  bool failure_is_next() const { return next_failure_ == head_; }
  FailureReport pop_failure();

 private:
  static constexpr uint64_t kNoFailure = UINT64_MAX;

  void grow();

  std::vector<Report> ring_;
  uint64_t mask_;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  uint64_t full_at_;
  uint64_t next_failure_ = kNoFailure;
  std::deque<FailureReport> failures_;
};

// The two values of a libfabric counter.
struct Tally {
  void add(bool succeeded) { ++(succeeded ? successes : failures); }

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

}  // namespace xe::rdm
