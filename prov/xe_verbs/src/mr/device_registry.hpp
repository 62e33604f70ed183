// Registers device memory with NICs, and remembers what the kernel has refused.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "gpu/device_allocation.hpp"
#include "mr/registrar.hpp"
#include "topo/kernel.hpp"

namespace xe::mr {

// Intel's driver lets its allocations lie only in GPU memory, so the kernel either registers one
// in place or refuses. Such memory is simply tried. A foreign dma-buf may instead be moved to
// system memory without any error, so it is not registered on a kernel that is known to do that.
//
// Any thread may call it. The NICs and GPUs that it is given must outlive it.
class DeviceRegistry {
 public:
  // `root` is where the file system starts.
  explicit DeviceRegistry(std::string root = "");

  // Registers the whole DeviceAllocation once for each NIC. The DeviceAllocation keeps the
  // registration, or the refusal. A shortage, as of memory or descriptors, is not kept, so the next
  // call tries again.
  Result<Region> acquire(Registrar& nic, const std::shared_ptr<gpu::DeviceAllocation>& backing);

  // Why no device memory at all can be registered with this NIC.
  topo::Check check_nic(Registrar& nic) const;

  // Why a foreign dma-buf is not registered with this NIC.
  topo::Check check_foreign(const Registrar& nic) const;

  // The likely reason that the kernel gave `refusal` for this GPU's memory, and what to change.
  topo::Problem explain(const Error& refusal, const Registrar& nic,
                        const gpu::Device& device) const;

 private:
  using Path = std::pair<const Registrar*, const gpu::Device*>;

  Result<Region> register_allocation(Registrar& nic, gpu::DeviceAllocation& backing);
  Result<Region> register_foreign(Registrar& nic, gpu::DeviceAllocation& backing) const;
  Error judge_path(const Error& refusal, Registrar& nic, gpu::Device& device);
  std::optional<Status> known(const Path& path);
  void remember(const Path& path, const Status& status);
  topo::Check limit_of_kernel(const Registrar& nic, const gpu::Device* device) const;

  const std::string root_;
  const topo::Kernel kernel_;

  std::mutex mutex_;
  std::map<Path, Status> paths_;  // A path is absent until a registration has settled it.
};

// The one that the provider uses. It is never destroyed.
DeviceRegistry& device_registry();

}  // namespace xe::mr
