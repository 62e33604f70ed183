#pragma once

#include <array>

#include "fi/domain.hpp"

namespace xe::fi {

struct CompletionQueue : fid_cq, Depended {
  using Handle = fid_cq;

  CompletionQueue(Domain& owner, size_t capacity)
      : domain(owner), reports(capacity), wait(owner.commons.wakeup) {}

  bool has_entry() const { return reports.ready() != 0 || reports.failure_is_next(); }
  int try_wait();

  Dependence<Domain> domain;
  rdm::CompletionQueue reports;
  unsigned reads = 0;
  WaitObject wait;
  std::atomic<bool> signalled{false};
  std::array<char, wire::kMaxCause>
      last_cause{};  // Lent to the application until the next error is read.
};

int open_completion_queue(fid_domain* domain, fi_cq_attr* attr, fid_cq** out, void* context);

}  // namespace xe::fi
