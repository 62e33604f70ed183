// The memory of windows that the glue allocates. Failures are thrown, on all ranks together.
#pragma once

#include <vector>

#include "runtime/function_ref.hpp"
#include "runtime/provider.hpp"
#include "window/update.hpp"

namespace xe::glue {

class Storage {
 public:
  // A rank's part, as this rank sees it. Both are null for one that it cannot reach.
  struct Mapped {
    std::byte* address = nullptr;
    UpdateMutex* mutex = nullptr;  // It is null for device memory too.
  };

  struct Wanted {
    int64_t size;
    bool on_device;
    bool packed;  // It follows the part of the node's previous rank with no gap.
  };

  // The storage of a window on the application's own memory is empty.
  Storage() = default;
  // Collective. `node_of` has each rank's node. The host parts of a node lie in one segment, which
  // all its ranks map. Device parts are mapped by the other ranks only if `shared`.
  // `choose_device` gives this rank's GPU, if one is needed.
  Storage(Wanted own, bool shared, FunctionRef<Device*()> choose_device,
          std::span<const int> node_of, MPI_Comm comm);

  Mapped part(int rank) const { return parts_.empty() ? Mapped{} : parts_[rank]; }

 private:
  struct Free {
    void operator()(void* address) const { ops().free(address); }
  };

  void map_host_parts(std::span<const Wanted> wanted, std::span<const int> neighbours,
                      MPI_Comm comm);
  void map_device_parts(std::span<const Wanted> wanted, bool shared,
                        FunctionRef<Device*()> choose_device, MPI_Comm comm);

  std::vector<Mapped> parts_;
  std::unique_ptr<void, Free> device_memory_;
  std::vector<Hold> holds_;
};

}  // namespace xe::glue
