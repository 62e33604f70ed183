// Each NIC port, and whether it reaches GPU memory.
#include <algorithm>

#include "base/settings.hpp"
#include "doctor/checks.hpp"
#include "gpu/backing.hpp"
#include "gpu/buffer.hpp"
#include "gpu/locate.hpp"
#include "ib/nic.hpp"
#include "mem/registration.hpp"
#include "topo/kernel.hpp"

namespace xe::doctor {
namespace {

topo::PciDevice place_of(const gpu::Device* device) {
  return topo::pci_device(device->info().pci_address);
}

// Past the provider's own gates, so that it can say that the call succeeds where it should not be
// made.
Status try_registration(ib::Nic& nic, gpu::Device& device) {
  const auto buffer = gpu::allocate_exportable(device, 2 * kMiB);
  if (!buffer) return fail(buffer);
  gpu::Backing& backing = *(*buffer)->backing;
  const auto region =
      nic.register_dmabuf(backing.dmabuf().value(), backing.size(), mem::nic_address(**buffer));
  return region ? Status() : fail(region);
}

topo::Check doubt_of_kernel(const gpu::Device& device, const ib::Nic& nic) {
  const topo::Kernel kernel = topo::read_kernel();
  const std::string driver = place_of(&device).driver == "i915" ? "i915" : topo::gpu_module();
  if (topo::Check problem = topo::check_dmabuf_stays_in_gpu(kernel, driver, nic.driver())) {
    problem->fix.resize(std::min(problem->fix.size(), problem->fix.find(", or set FI_XE_VERBS")));
    return problem;
  }
  if (driver != "xe" || kernel.peer_to_peer.has_value()) return {};
  return topo::Problem{
      fmt::format("without /boot/config-{} it is unknown whether the buffer stays in GPU memory",
                  kernel.release),
      "make sure that the kernel has CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY (try zcat "
      "/proc/config.gz)"};
}

void check_dmabuf(Report& report, const ib::Port& port, ib::Nic& nic) {
  const std::string check = port.name() + " dma-buf";
  if (const auto problem = nic.check_dmabuf()) return report.add(Verdict::failure, check, *problem);
  if (!gpu::present()) return report.skip(check, "the NIC takes them, but there is no GPU to try");

  const size_t index = nearest_gpu(port);
  gpu::Device& device = *gpu::devices()[index];
  if (const Status tried = try_registration(nic, device); !tried) {
    return report.add(
        Verdict::failure, check,
        {fmt::format("cannot register memory of GPU {}: {}", index, tried.error().cause),
         "see dmesg; PCIe peer-to-peer needs CONFIG_PCI_P2PDMA, a full-size BAR, and both devices "
         "under one switch or a host bridge that the kernel trusts"});
  }

  const std::string succeeds = "a trial registration succeeds";
  // Where the user has overruled the provider's doubts, they remain worth a warning.
  Verdict verdict = Verdict::failure;
  topo::Check problem = mem::check_device_registration(nic, device.info().pci_address);
  if (!problem) {
    verdict = Verdict::warning;
    problem = doubt_of_kernel(device, nic);
  }
  if (problem) problem->cause = succeeds + ", but " + problem->cause;
  report.judge(check, problem, verdict, succeeds);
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
  const std::vector<ib::Port> all = ib::survey_ports();
  if (all.empty() && settings().device.empty()) {
    topo::Problem problem = ib::no_nic();
    problem.fix += "; jobs within one node need none (xe-doctor --single-node)";
    report.add(Verdict::failure, "NIC", problem);
  } else if (all.empty() || (!chosen && chosen.error().code != FI_ENODEV)) {
    report.add(
        Verdict::failure, "NIC",
        {chosen.error().cause, "correct or unset that variable; ibv_devinfo lists the NICs"});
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
