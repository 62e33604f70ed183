// The provider's process-wide services, from the same file that libfabric loads.
#pragma once

#include <rdma/fi_ext_xe_verbs.h>

#include <atomic>
#include <memory>

#include "common/error.hpp"
#include "common/glue_ops.hpp"

namespace xe::glue {

// Whether the provider's file was found. Nothing else here may be used without it, but classify
// and gpus_present.
bool provider_loaded();
const fi_xe_verbs_process_ops& ops();
inline const fi_xe_verbs_glue_ops& glue_ops() { return *ops().glue; }

// Where the file is, and whether FI_PROVIDER_PATH led there.
struct ProviderPlace {
  std::string folder;
  bool on_path = false;
};
Result<ProviderPlace> provider_place();

// A process op's return value as a Status that carries the provider's own explanation.
Status checked(int result);

enum class Gpus : char { none, some, unknown };
inline constinit std::atomic<Gpus> known_gpus = Gpus::unknown;
bool look_for_gpus();

// The answer never changes. Where it is no, this is all that most MPI calls cost.
inline bool gpus_present() {
  const Gpus known = known_gpus.load(std::memory_order_relaxed);
  return known != Gpus::none && (known == Gpus::some || look_for_gpus());
}

// Host memory wherever there is no provider or no GPU. It throws for memory that nothing can reach.
fi_xe_verbs_pointer classify(const void* address);

struct ReleaseHold {
  void operator()(fi_xe_verbs_hold* hold) const { ops().release(hold); }
};
using Hold = std::unique_ptr<fi_xe_verbs_hold, ReleaseHold>;

}  // namespace xe::glue
