// Implements the growth of a CQ and the reporting of errors.
#include "rdm/completion.hpp"

#include <bit>

#include "util/log.hpp"

namespace xe::rdm {

CompletionQueue::CompletionQueue(size_t capacity)
    : ring_(std::bit_ceil(capacity)), mask_(ring_.size() - 1), full_at_(ring_.size()) {}

void CompletionQueue::grow() {
  std::vector<Cqe> larger(2 * ring_.size());
  for (uint64_t i = head_; i != tail_; ++i) larger[i & (larger.size() - 1)] = ring_[i & mask_];
  ring_ = std::move(larger);
  mask_ = ring_.size() - 1;
  full_at_ = head_ + ring_.size();
}

void CompletionQueue::push_error(const Cqe& cqe, Error error, size_t overflow) {
  errors_.push_back({cqe, std::move(error), overflow, tail_});
  next_error_ = errors_.front().position;
}

ErrorCqe CompletionQueue::pop_error() {
  ErrorCqe failure = std::move(errors_.front());
  errors_.pop_front();
  next_error_ = errors_.empty() ? kNoError : errors_.front().position;
  return failure;
}

void CompletionBinding::fail(const Cqe& cqe, Error error, size_t overflow) const {
  // Most programs print only an error's number, so its cause is logged too. These three errors are
  // left out, because programs expect and handle them.
  const bool routine =
      error.code == FI_ECANCELED || error.code == FI_ENOMSG || error.code == FI_ETRUNC;
  if (!routine) tell_user(error.cause);
  if (queue != nullptr) queue->push_error(cqe, std::move(error), overflow);
  if (cntr != nullptr) cntr->add(false);
}

}  // namespace xe::rdm
