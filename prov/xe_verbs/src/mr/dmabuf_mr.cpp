// Registers device allocations as dma-buf MRs, and works out why the kernel has refused one.
#include "mr/dmabuf_mr.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "common/bytes.hpp"
#include "common/values.hpp"
#include "gpu/buffer.hpp"
#include "gpu/device.hpp"
#include "mr/register_span.hpp"
#include "topo/pci.hpp"
#include "util/settings.hpp"

namespace xe::mr {
namespace {

// Returns whether the error is a lack of resources, so that the same call may succeed later.
bool is_shortage(const Error& error) {
  constexpr std::array kOthers{EMFILE, ENFILE, ENOSPC, EAGAIN, EBUSY, EINTR, ETIMEDOUT};
  return is_out_of_locked_memory(error.code) || std::ranges::count(kOthers, error.code) > 0;
}

Failure declined(const topo::Problem& problem) { return fail(FI_EOPNOTSUPP, "{}", problem.cause); }

// Registers the whole allocation. On ENOMEM it evicts idle host MRs and tries once more.
Result<MrRef> register_whole(Registrar& nic, int dmabuf, const gpu::DeviceAllocation& allocation) {
  const auto attempt = [&] {
    return nic.register_dmabuf(dmabuf, allocation.size(), page_start(allocation.base()));
  };
  auto mr_ref = attempt();
  if (!mr_ref && mr_ref.error().code == ENOMEM && evict_idle_registrations()) mr_ref = attempt();
  return mr_ref;
}

}  // namespace

DmabufMrCache::DmabufMrCache(std::string root)
    : root_(std::move(root)), kernel_(topo::read_kernel(root_)) {}

Result<MrRef> DmabufMrCache::acquire(Registrar& nic,
                                     const std::shared_ptr<gpu::DeviceAllocation>& allocation) {
  using Outcome = Result<MrRef>;
  const auto kept = allocation->attachment(&nic, [&]() -> Result<std::shared_ptr<void>> {
    Outcome outcome = allocation->foreign() ? register_foreign(nic, *allocation)
                                            : register_allocation(nic, *allocation);
    // A shortage is not cached. Nor is a failed export, which the DeviceAllocation itself remembers
    // or retries.
    if (!outcome && (is_shortage(outcome.error()) || !allocation->dmabuf())) return fail(outcome);
    return std::make_shared<Outcome>(std::move(outcome));
  });
  if (!kept) return fail(kept);
  const Outcome& outcome = *static_cast<const Outcome*>(kept->get());
  if (!outcome) return fail(outcome);
  if (!allocation->foreign()) {
    if (Status works = verify(nic, *allocation->device()); !works) return fail(works);
  }
  return MrRef(allocation, outcome->get());
}

// A registration moves no byte, so it succeeds even where ACS or an IOMMU blocks the path.
Status DmabufMrCache::verify(Registrar& nic, gpu::Device& device) {
  const std::lock_guard lock(trial_mutex_);
  const Path path{&nic, &device};
  if (const auto tried = trials_.find(path); tried != trials_.end()) return tried->second;
  Status status = nic.try_transfer(device);
  if (!status && status.error().code != FI_EIO) return status;
  if (!status) {
    status = fail(FI_EOPNOTSUPP, "a trial transfer between the NIC and the GPU failed ({})",
                  status.error().cause);
  }
  return trials_[path] = status;
}

// Registers memory that Level Zero allocated. The first attempt for a NIC and a GPU also finds out
// whether that path works at all.
Result<MrRef> DmabufMrCache::register_allocation(Registrar& nic,
                                                 gpu::DeviceAllocation& allocation) {
  const Path path{&nic, allocation.device()};
  const std::optional<Status> earlier = known(path);
  if (earlier && !*earlier) return fail(*earlier);
  if (const topo::Check problem = check_nic(nic)) return declined(*problem);
  if (const topo::Check problem = check_distance(nic, *allocation.device())) {
    remember(path, declined(*problem));
    return declined(*problem);
  }
  const auto dmabuf = allocation.dmabuf();
  if (!dmabuf) return fail(dmabuf);

  auto mr_ref = register_whole(nic, *dmabuf, allocation);
  // The path has worked before, so a failure concerns only this allocation.
  if (earlier) return mr_ref;
  if (mr_ref) remember(path, Status());
  if (mr_ref || is_shortage(mr_ref.error())) return mr_ref;
  return Failure(probe_path(mr_ref.error(), nic, *allocation.device()));
}

// Decides whether `refusal` means that the NIC cannot reach this GPU at all, or only that one
// allocation is bad, by registering a small buffer of our own. Returns the error to report for the
// allocation.
Error DmabufMrCache::probe_path(const Error& refusal, Registrar& nic, gpu::Device& device) {
  const auto probe = gpu::allocate_exportable(device, 64 * kKiB);
  if (!probe) return refusal;
  gpu::DeviceAllocation& allocation = *(*probe)->allocation;
  const auto mr_ref = register_whole(nic, allocation.dmabuf().value(), allocation);
  if (mr_ref) remember({&nic, &device}, Status());
  if (mr_ref || is_shortage(mr_ref.error())) return refusal;
  Error closed{FI_EOPNOTSUPP, explain(mr_ref.error(), nic, device).cause};
  remember({&nic, &device}, Failure(closed));
  return closed;
}

Result<MrRef> DmabufMrCache::register_foreign(Registrar& nic,
                                              gpu::DeviceAllocation& allocation) const {
  if (const topo::Check problem = check_nic(nic)) return declined(*problem);
  if (const topo::Check problem = check_foreign(nic)) return declined(*problem);
  return allocation.dmabuf().and_then([&](int fd) { return register_whole(nic, fd, allocation); });
}

std::optional<Status> DmabufMrCache::known(const Path& path) {
  const std::lock_guard lock(mutex_);
  const auto found = paths_.find(path);
  if (found == paths_.end()) return std::nullopt;
  return found->second;
}

// Records whether a path works. If two threads do so at once, the first answer stands.
void DmabufMrCache::remember(const Path& path, const Status& status) {
  const std::lock_guard lock(mutex_);
  paths_.emplace(path, status);
}

topo::Check DmabufMrCache::check_nic(Registrar& nic) const {
  if (settings().dmabuf == DmabufUse::never) {
    return topo::Problem{"FI_XE_VERBS_DMABUF=never", "unset FI_XE_VERBS_DMABUF"};
  }
  const char* disabled = std::getenv("FI_HMEM_DISABLE_P2P");
  if (disabled != nullptr && parse_switch(disabled) == true) {
    return topo::Problem{"FI_HMEM_DISABLE_P2P is on", "unset FI_HMEM_DISABLE_P2P"};
  }
  if (auto problem = topo::check_gpu_module(root_)) return problem;
  return nic.check_dmabuf();
}

topo::Check DmabufMrCache::check_distance(const Registrar& nic, const gpu::Device& device) const {
  const topo::Distance distance =
      topo::distance(topo::pci_device(device.info().pci_address, root_), nic.pci());
  if (device.info().integrated || distance.shared == topo::Shared::unknown ||
      distance.shared <= static_cast<topo::Shared>(settings().p2p_distance)) {
    return {};
  }
  return topo::Problem{
      fmt::format("seen from the GPU the NIC is only {}, which is beyond FI_XE_VERBS_P2P_DISTANCE",
                  distance.shared == topo::Shared::machine ? "in the same machine"
                                                           : topo::describe(distance)),
      "use a NIC beside this GPU, or set FI_XE_VERBS_P2P_DISTANCE=any and measure"};
}

topo::Check DmabufMrCache::check_foreign(const Registrar& nic) const {
  if (settings().dmabuf == DmabufUse::always) return {};
  // A dma-buf does not say which GPU holds it, so every GPU of the process is checked.
  topo::Check limit = gpu::devices().empty() ? limit_of_kernel(nic, nullptr) : topo::Check();
  for (const gpu::Device* device : gpu::devices()) {
    if (!limit) limit = limit_of_kernel(nic, device);
  }
  if (!limit) return {};
  return topo::Problem{
      fmt::format("the kernel would move a registered buffer out of GPU memory ({})", limit->cause),
      limit->fix + ", or set FI_XE_VERBS_DMABUF=always to register regardless"};
}

topo::Problem DmabufMrCache::explain(const Error& refusal, const Registrar& nic,
                                     const gpu::Device& device) const {
  const std::string cause =
      fmt::format("the kernel refuses to register GPU memory with the NIC ({})", refusal.cause);
  if (const topo::Check limit = limit_of_kernel(nic, &device)) {
    return {cause + ": " + limit->cause, limit->fix};
  }
  return {cause, fmt::format("see dmesg; PCIe peer-to-peer needs {}a full-size BAR, and both "
                             "devices under one switch or a host bridge that the kernel trusts",
                             kernel_.peer_to_peer.has_value()
                                 ? ""
                                 : "CONFIG_PCI_P2PDMA, CONFIG_DMABUF_MOVE_NOTIFY, ")};
}

// Returns why this kernel is expected not to share the GPU's memory with the NIC in place. `device`
// is null if no GPU is visible.
topo::Check DmabufMrCache::limit_of_kernel(const Registrar& nic, const gpu::Device* device) const {
  // An integrated GPU's buffers are in system memory already.
  if (device != nullptr && device->info().integrated) return {};
  // xe and i915 are often both loaded. What counts then is the one that drives this GPU.
  const bool bound_to_i915 =
      device != nullptr && topo::pci_device(device->info().pci_address, root_).driver == "i915";
  return topo::check_sharing_in_place(kernel_, bound_to_i915 ? "i915" : topo::gpu_module(root_),
                                      nic.pci().driver);
}

DmabufMrCache& dmabuf_mr_cache() {
  static DmabufMrCache& instance = *new DmabufMrCache;
  return instance;
}

}  // namespace xe::mr
