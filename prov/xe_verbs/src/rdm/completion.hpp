// Where finished operations are reported: the storage of completion queues (CQs) and counters, and
// an endpoint's bindings to them.
#pragma once

#include <rdma/fi_eq.h>

#include <deque>
#include <string>
#include <vector>

#include "common/bytes.hpp"
#include "common/error.hpp"

namespace xe::rdm {

// A CQ entry. Every libfabric CQ format is a prefix of `entry`.
struct alignas(kCacheLine) Cqe {
  fi_cq_tagged_entry entry;
  fi_addr_t source;
};

struct ErrorCqe {
  Cqe cqe;
  Error error;
  size_t overflow = 0;    // Bytes that did not fit the receive buffer.
  uint64_t position = 0;  // How many successes came before it.
};

// A CQ, which grows instead of overflowing. Successes are kept in a ring and errors beside it, and
// they are read in the order in which they happened.
class CompletionQueue {
 public:
  explicit CompletionQueue(size_t capacity);

  bool has_room() const { return tail_ != full_at_; }
  void push(const Cqe& cqe) {
    if (!has_room()) [[unlikely]]
      grow();
    push_in_room(cqe);
  }
  void push_in_room(const Cqe& cqe) { ring_[tail_++ & mask_] = cqe; }
  void push_error(const Cqe& cqe, Error error, size_t overflow = 0);

  // Returns how many successes can be read before the next error.
  size_t ready() const { return std::min(tail_, next_error_) - head_; }
  // Calls `see` for the first `count` ready entries, and leaves them in the queue.
  template <class See>
  void look(size_t count, See&& see) const {
    const size_t start = head_ & mask_;
    const size_t before_wrap = std::min(count, ring_.size() - start);
#pragma GCC unroll 4
    for (const Cqe& cqe : std::span(ring_).subspan(start, before_wrap)) see(cqe);
    for (const Cqe& cqe : std::span(ring_).first(count - before_wrap)) see(cqe);
  }
  void drop(size_t count) {
    head_ += count;
    full_at_ += count;
  }

  bool error_is_next() const { return next_error_ == head_; }
  ErrorCqe pop_error();

 private:
  static constexpr uint64_t kNoError = UINT64_MAX;

  void grow();

  std::vector<Cqe> ring_;
  uint64_t mask_;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  uint64_t full_at_;
  uint64_t next_error_ = kNoError;
  std::deque<ErrorCqe> errors_;
};

// The two values of a libfabric counter.
struct Cntr {
  void add(bool succeeded) { ++(succeeded ? successes : failures); }

  uint64_t successes = 0;
  uint64_t failures = 0;
};

// The CQ and the counter that one class of operation reports to. Either may be null.
struct CompletionBinding {
  void succeed(const Cqe& cqe, bool wants_entry) const {
    if (wants_entry && queue != nullptr) queue->push(cqe);
    if (cntr != nullptr) cntr->add(true);
  }
  // Reports an error, which gets a CQ entry even if the operation asked for none.
  void fail(const Cqe& cqe, Error error, size_t overflow = 0) const;

  CompletionQueue* queue = nullptr;
  Cntr* cntr = nullptr;
};

struct CompletionBindings {
  CompletionBinding send;
  CompletionBinding receive;
  CompletionBinding read;
  CompletionBinding write;
  CompletionBinding remote_read;
  CompletionBinding remote_write;
};

}  // namespace xe::rdm
