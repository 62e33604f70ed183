// The provider's process-wide services, from the same file that libfabric loads.
#pragma once

#include <rdma/fi_ext_xe_verbs.h>

#include <memory>

#include "base/error.hpp"

namespace xe::glue {

// Whether the provider's file was found. Nothing else here may be used without it, but classify.
bool provider_loaded();
const fi_xe_verbs_process_ops& ops();

// A process op's return value as a Status that carries the provider's own explanation.
Status checked(int result);

// Host memory wherever there is no provider or no GPU.
fi_xe_verbs_pointer classify(const void* address);

// Succeeds if MPI hands device pointers to xe_verbs; else names the setting that prevents it.
Status direct_path();

struct ReleaseHold {
  void operator()(fi_xe_verbs_hold* hold) const { ops().release(hold); }
};
using Hold = std::unique_ptr<fi_xe_verbs_hold, ReleaseHold>;

}  // namespace xe::glue
