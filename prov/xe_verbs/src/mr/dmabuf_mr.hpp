// Dma-buf MRs: registers device memory with NICs, and caches both the MRs and the kernel's
// refusals.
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

// Intel's driver lets its allocations lie only in GPU memory, so the kernel either registers one in
// place or refuses, and it is safe simply to try. A foreign dma-buf, one that Level Zero did not
// allocate, may instead be moved to system memory without any error. It is therefore not registered
// on a kernel that is known to do that.
//
// Any thread may call it. The NICs and GPUs that it is given must outlive it.
class DmabufMrCache {
 public:
  // `root` is prefixed to the paths under /sys, /proc and /boot.
  explicit DmabufMrCache(std::string root = "");

  // Returns an MR for the whole allocation, registering it on first use with this NIC. The MR, or
  // the refusal, is stored in the DeviceAllocation and ends with it. A shortage of memory or
  // descriptors is not stored, so the next call tries again.
  Result<MrRef> acquire(Registrar& nic, const std::shared_ptr<gpu::DeviceAllocation>& allocation);

  // Returns why no device memory at all can be registered with this NIC, if that is so.
  topo::Check check_nic(Registrar& nic) const;

  // Returns a problem if the NIC is so far from the GPU that staging is expected to be faster.
  topo::Check check_distance(const Registrar& nic, const gpu::Device& device) const;

  // Tries a real transfer, once for each NIC and GPU.
  Status verify(Registrar& nic, gpu::Device& device);

  // Returns why foreign dma-bufs are not registered with this NIC, if that is so.
  topo::Check check_foreign(const Registrar& nic) const;

  // Returns the likely reason why the kernel answered `refusal` for this GPU's memory, and what to
  // change.
  topo::Problem explain(const Error& refusal, const Registrar& nic,
                        const gpu::Device& device) const;

 private:
  // The PCIe peer-to-peer path between one NIC and one GPU.
  using Path = std::pair<const Registrar*, const gpu::Device*>;

  Result<MrRef> register_allocation(Registrar& nic, gpu::DeviceAllocation& allocation);
  Result<MrRef> register_foreign(Registrar& nic, gpu::DeviceAllocation& allocation) const;
  Error probe_path(const Error& refusal, Registrar& nic, gpu::Device& device);
  std::optional<Status> known(const Path& path);
  void remember(const Path& path, const Status& status);
  topo::Check limit_of_kernel(const Registrar& nic, const gpu::Device* device) const;

  const std::string root_;
  const topo::Kernel kernel_;

  std::mutex mutex_;
  // Whether each path works. A path is absent until a registration has shown that.
  std::map<Path, Status> paths_;
  std::mutex trial_mutex_;
  std::map<Path, Status> trials_;
};

// Returns the process's instance, which is never destroyed.
DmabufMrCache& dmabuf_mr_cache();

}  // namespace xe::mr
