#include "mr/device_registry.hpp"

#include <algorithm>
#include <array>

#include "common/bytes.hpp"
#include "gpu/buffer.hpp"
#include "gpu/device.hpp"
#include "mr/registration.hpp"
#include "topo/pci.hpp"
#include "util/settings.hpp"

namespace xe::mr {
namespace {

// Whether the same call may succeed later.
bool is_shortage(const Error& error) {
  constexpr std::array kOthers{EMFILE, ENFILE, ENOSPC, EAGAIN, EBUSY, EINTR, ETIMEDOUT};
  return is_out_of_locked_memory(error.code) || std::ranges::count(kOthers, error.code) > 0;
}

Failure declined(const topo::Problem& problem) { return fail(FI_EOPNOTSUPP, "{}", problem.cause); }

Result<Region> register_whole(Registrar& nic, int dmabuf, const gpu::DeviceAllocation& backing) {
  const auto attempt = [&] {
    return nic.register_dmabuf(dmabuf, backing.size(), page_start(backing.base()));
  };
  auto region = attempt();
  if (!region && region.error().code == ENOMEM && shed_idle_registrations()) region = attempt();
  return region;
}

}  // namespace

DeviceRegistry::DeviceRegistry(std::string root)
    : root_(std::move(root)), kernel_(topo::read_kernel(root_)) {}

Result<Region> DeviceRegistry::acquire(Registrar& nic,
                                       const std::shared_ptr<gpu::DeviceAllocation>& backing) {
  using Outcome = Result<Region>;
  const auto kept = backing->attachment(&nic, [&]() -> Result<std::shared_ptr<void>> {
    Outcome outcome =
        backing->foreign() ? register_foreign(nic, *backing) : register_allocation(nic, *backing);
    // A failed export is the DeviceAllocation's own to remember or to repeat.
    if (!outcome && (is_shortage(outcome.error()) || !backing->dmabuf())) return fail(outcome);
    return std::make_shared<Outcome>(std::move(outcome));
  });
  if (!kept) return fail(kept);
  const Outcome& outcome = *static_cast<const Outcome*>(kept->get());
  if (!outcome) return fail(outcome);
  return Region(backing, outcome->get());
}

Result<Region> DeviceRegistry::register_allocation(Registrar& nic, gpu::DeviceAllocation& backing) {
  const Path path{&nic, backing.device()};
  const std::optional<Status> earlier = known(path);
  if (earlier && !*earlier) return fail(*earlier);
  if (!earlier) {
    if (const topo::Check problem = check_nic(nic)) return declined(*problem);
  }
  const auto dmabuf = backing.dmabuf();
  if (!dmabuf) return fail(dmabuf);

  auto region = register_whole(nic, *dmabuf, backing);
  if (earlier) return region;  // The path has worked, so a refusal concerns only this buffer.
  if (region) remember(path, Status());
  if (region || is_shortage(region.error())) return region;
  return Failure(judge_path(region.error(), nic, *backing.device()));
}

// One refusal does not tell a closed path from a bad buffer, so a plain buffer of our own is tried.
// Returns the error to report for the buffer that was refused.
Error DeviceRegistry::judge_path(const Error& refusal, Registrar& nic, gpu::Device& device) {
  const auto trial = gpu::allocate_exportable(device, 64 * kKiB);
  if (!trial) return refusal;
  gpu::DeviceAllocation& backing = *(*trial)->allocation;
  const auto region = register_whole(nic, backing.dmabuf().value(), backing);
  if (region) remember({&nic, &device}, Status());
  if (region || is_shortage(region.error())) return refusal;
  Error closed{FI_EOPNOTSUPP, explain(region.error(), nic, device).cause};
  remember({&nic, &device}, Failure(closed));
  return closed;
}

Result<Region> DeviceRegistry::register_foreign(Registrar& nic,
                                                gpu::DeviceAllocation& backing) const {
  if (const topo::Check problem = check_nic(nic)) return declined(*problem);
  if (const topo::Check problem = check_foreign(nic)) return declined(*problem);
  return backing.dmabuf().and_then([&](int fd) { return register_whole(nic, fd, backing); });
}

std::optional<Status> DeviceRegistry::known(const Path& path) {
  const std::lock_guard lock(mutex_);
  const auto found = paths_.find(path);
  if (found == paths_.end()) return std::nullopt;
  return found->second;
}

// Where two threads settle a path at once, the first answer stands.
void DeviceRegistry::remember(const Path& path, const Status& status) {
  const std::lock_guard lock(mutex_);
  paths_.emplace(path, status);
}

topo::Check DeviceRegistry::check_nic(Registrar& nic) const {
  if (settings().dmabuf == DmabufUse::never) {
    return topo::Problem{"FI_XE_VERBS_DMABUF=never", "unset FI_XE_VERBS_DMABUF"};
  }
  if (auto problem = topo::check_gpu_module(root_)) return problem;
  return nic.check_dmabuf();
}

topo::Check DeviceRegistry::check_foreign(const Registrar& nic) const {
  if (settings().dmabuf == DmabufUse::always) return {};
  // A dma-buf does not say which GPU holds it, so any of them may.
  topo::Check limit = gpu::devices().empty() ? limit_of_kernel(nic, nullptr) : topo::Check();
  for (const gpu::Device* device : gpu::devices()) {
    if (!limit) limit = limit_of_kernel(nic, device);
  }
  if (!limit) return {};
  return topo::Problem{
      fmt::format("the kernel would move a registered buffer out of GPU memory ({})", limit->cause),
      limit->fix + ", or set FI_XE_VERBS_DMABUF=always to register regardless"};
}

topo::Problem DeviceRegistry::explain(const Error& refusal, const Registrar& nic,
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

// `device` is null where no GPU is visible.
topo::Check DeviceRegistry::limit_of_kernel(const Registrar& nic, const gpu::Device* device) const {
  // An integrated GPU's buffers are in system memory already.
  if (device != nullptr && device->info().integrated) return {};
  // Both modules are often loaded, and then the one that drives this GPU counts.
  const bool bound_to_i915 =
      device != nullptr && topo::pci_device(device->info().pci_address, root_).driver == "i915";
  return topo::check_sharing_in_place(kernel_, bound_to_i915 ? "i915" : topo::gpu_module(root_),
                                      nic.driver());
}

DeviceRegistry& device_registry() {
  static DeviceRegistry& instance = *new DeviceRegistry;
  return instance;
}

}  // namespace xe::mr
