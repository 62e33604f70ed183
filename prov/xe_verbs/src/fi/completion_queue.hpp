// fid_cq, the libfabric object around an rdm::CompletionQueue.
#pragma once

#include <array>

#include "fi/domain.hpp"

namespace xe::fi {

struct CompletionQueue : fid_cq, RefCounted {
  using Handle = fid_cq;

  CompletionQueue(Domain& owner, size_t capacity)
      : domain(owner), cq(capacity), wait(owner.resources().wakeup()) {}

  bool has_entry() const { return cq.ready() != 0 || cq.error_is_next(); }
  int try_wait();

  Ref<Domain> domain;
  rdm::CompletionQueue cq;
  unsigned reads = 0;
  WaitObject wait;
  std::atomic<bool> signalled{false};
  // The application may point into this until it reads the next error.
  std::array<char, wire::kMaxCause> last_cause{};
};

// See set_idle_hook in common/glue_ops.hpp.
inline constinit std::atomic<bool (*)()> idle_hook = nullptr;

int open_completion_queue(fid_domain* domain, fi_cq_attr* attr, fid_cq** out, void* context);

}  // namespace xe::fi
