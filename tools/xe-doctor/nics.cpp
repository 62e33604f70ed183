// Checks each NIC port, and whether it can register GPU memory.
#include <algorithm>

#include "gpu/buffer.hpp"
#include "gpu/device_allocation.hpp"
#include "gpu/query_pointer.hpp"
#include "mr/dmabuf_mr.hpp"
#include "mr/register_span.hpp"
#include "topo/limits.hpp"
#include "transport/ib/nic.hpp"
#include "util/settings.hpp"
#include "xe-doctor/checks.hpp"

namespace xe::doctor {
namespace {

topo::PciDevice place_of(const gpu::Device* device) {
  return topo::pci_device(device->info().pci_address);
}

// This calls the NIC itself, because the provider would report a refusal without its remedy.
topo::Check try_registration(ib::Nic& nic, gpu::Device& device) {
  const auto buffer = gpu::allocate_exportable(device, 2 * kMiB);
  if (!buffer) {
    return topo::Problem{buffer.error().cause, "see dmesg, and update Intel's Level Zero driver"};
  }
  gpu::DeviceAllocation& allocation = *(*buffer)->allocation;
  const auto region = nic.register_dmabuf(allocation.dmabuf().value(), allocation.size(),
                                          mr::nic_address(**buffer));
  if (region) return {};
  if (mr::is_out_of_locked_memory(region.error().code)) return topo::locked_memory_exhausted();
  return mr::dmabuf_mr_cache().explain(region.error(), nic, device);
}

void check_dmabuf(Report& report, const ib::Port& port, ib::Nic& nic) {
  const std::string check = port.name() + " dma-buf";
  const mr::DmabufMrCache& registry = mr::dmabuf_mr_cache();
  if (const auto problem = registry.check_nic(nic)) {
    return report.add(Verdict::failure, check, *problem);
  }
  if (!gpu::present()) return report.skip(check, "the NIC takes them, but there is no GPU to try");

  const size_t index = nearest_gpu(port);
  topo::Check problem = try_registration(nic, *gpu::devices()[index]);
  if (problem) problem->cause = fmt::format("GPU {}: {}", index, problem->cause);
  std::string detail = fmt::format("a trial registration of GPU {}'s memory succeeds", index);
  if (const topo::Check foreign = registry.check_foreign(nic)) {
    detail += "; a dma-buf that is not Level Zero's is staged, since " + foreign->cause;
  }
  report.judge(check, problem, Verdict::failure, detail);
}

void check_distances(Report& report, const std::vector<ib::Port>& ports) {
  for (const size_t index : gpus_for_jobs()) {
    const topo::PciDevice gpu = place_of(gpu::devices()[index]);
    const ib::Port& port = *std::min_element(ports.begin(), ports.end(), [&](auto& a, auto& b) {
      return topo::distance(gpu, a.pci) < topo::distance(gpu, b.pci);
    });
    const topo::Distance distance = topo::distance(gpu, port.pci);
    const std::string check = fmt::format("GPU {} distance", index);
    const std::string detail =
        fmt::format("its nearest NIC, {}, is {}", port.device, topo::describe(distance));
    if (distance.shared == topo::Shared::unknown) {
      report.skip(check, "it or the NICs are not on a PCI bus");
    } else if (distance.shared == topo::Shared::machine) {
      report.add(Verdict::warning, check, {detail, "fit a NIC beside this GPU, on its socket"});
    } else {
      report.ok(check, detail);
    }
  }
}

}  // namespace

size_t nearest_gpu(const ib::Port& port) {
  return std::ranges::min(gpus_for_jobs(), {}, [&](size_t index) {
    return topo::distance(place_of(gpu::devices()[index]), port.pci);
  });
}

std::vector<ib::Port> check_nics(Report& report) {
  report.begin("NICs");
  const auto chosen = ib::choose_ports();
  const std::vector<ib::Port> all = ib::list_ports();
  if (all.empty() && settings().device.empty()) {
    topo::Problem problem = ib::no_nic();
    problem.fix += "; jobs within one node need none (xe-doctor --single-node)";
    report.add(Verdict::failure, "NIC", problem);
  } else if (all.empty() || (!chosen && chosen.error().code != FI_ENODEV)) {
    report.add(
        Verdict::failure, "NIC",
        {chosen.error().cause, "correct or unset that variable; ibv_devinfo lists the NICs"});
  }

  // Soft-RoCE and its like are not on a PCI bus.
  for (const ib::Port& port : chosen.value_or(std::vector<ib::Port>())) {
    if (port.pci.address.empty()) report.note_software_nic(port.name());
  }

  std::vector<ib::Port> usable;
  for (const ib::Port& port : all) {
    if (port.problem) {
      // A spare port with no cable is no fault.
      report.add(chosen ? Verdict::warning : Verdict::failure, port.name(), *port.problem);
      continue;
    }
    const auto nic = ib::Nic::open(port.device);
    if (!nic) {
      report.add(Verdict::failure, port.name(),
                 {nic.error().cause, "see the limits above, and dmesg"});
      continue;
    }
    report.ok(
        port.name(),
        fmt::format("active, {}, {} Gb/s, GID {} ({})", port.is_ethernet() ? "RoCE" : "InfiniBand",
                    port.bits_per_second() / 1e9, port.gid_index, ib::describe(port.gid)));
    check_dmabuf(report, port, **nic);
    usable.push_back(port);
  }
  if (!usable.empty()) check_distances(report, usable);
  return usable;
}

}  // namespace xe::doctor
