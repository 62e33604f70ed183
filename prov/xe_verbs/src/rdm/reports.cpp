#include "rdm/reports.hpp"

#include <bit>

#include "util/log.hpp"

namespace xe::rdm {

CompletionQueue::CompletionQueue(size_t capacity)
    : ring_(std::bit_ceil(capacity)), mask_(ring_.size() - 1), full_at_(ring_.size()) {}

void CompletionQueue::grow() {
  std::vector<Report> larger(2 * ring_.size());
  for (uint64_t i = head_; i != tail_; ++i) larger[i & (larger.size() - 1)] = ring_[i & mask_];
  ring_ = std::move(larger);
  mask_ = ring_.size() - 1;
  full_at_ = head_ + ring_.size();
}

void CompletionQueue::push_failure(const Report& report, Error error, size_t overflow) {
  failures_.push_back({report, std::move(error), overflow, tail_});
  next_failure_ = failures_.front().position;
}

FailureReport CompletionQueue::pop_failure() {
  FailureReport failure = std::move(failures_.front());
  failures_.pop_front();
  next_failure_ = failures_.empty() ? kNoFailure : failures_.front().position;
  return failure;
}

void Outlet::fail(const Report& report, Error error, size_t overflow) const {
  // Most programs print only the error's number. These three they expect, and handle.
  const bool routine =
      error.code == FI_ECANCELED || error.code == FI_ENOMSG || error.code == FI_ETRUNC;
  if (!routine) tell_user(error.cause);
  if (queue != nullptr) queue->push_failure(report, std::move(error), overflow);
  if (tally != nullptr) tally->add(false);
}

}  // namespace xe::rdm
