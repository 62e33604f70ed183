// Checks the Level Zero loader, its drivers and their GPUs.
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "gpu/buffer.hpp"
#include "gpu/device_allocation.hpp"
#include "gpu/driver.hpp"
#include "gpu/driver_fd.hpp"
#include "gpu/query_pointer.hpp"
#include "topo/sysfs.hpp"
#include "xe-doctor/checks.hpp"
#include "xe-doctor/small_bar.hpp"
#include "xe-doctor/trial.hpp"
#include "xe_sim.h"

namespace xe::doctor {
namespace {

// Names the test equipment that stands in for the GPUs, or returns null on hardware. The fake
// kernel counts even if the driver rejects its cards.
const xe_sim_control* stand_in() {
  for (const gpu::Driver* driver : gpu::drivers()) {
    void* table = nullptr;
    if (XE_ZE(zeDriverGetExtensionFunctionAddress, driver->handle, XE_SIM_CONTROL, &table) &&
        table != nullptr) {
      return static_cast<const xe_sim_control*>(table);
    }
  }
  return static_cast<const xe_sim_control*>(::dlsym(RTLD_DEFAULT, XE_SIM_CONTROL));
}

bool intel_gpu_on_the_bus() {
  const std::string bus = "/sys/bus/pci/devices/";
  const auto addresses = topo::list_directory(bus);
  return std::any_of(addresses.begin(), addresses.end(), [&](const std::string& address) {
    return topo::read_text(bus + address + "/vendor") == "0x8086" &&
           topo::read_text(bus + address + "/class").starts_with("0x03");
  });
}

// Returns how many this user may open.
size_t check_render_nodes(Report& report) {
  size_t usable = 0;
  for (const std::string& name : topo::list_directory("/sys/class/drm")) {
    const std::string driver = topo::resolved_name("/sys/class/drm/" + name + "/device/driver");
    if (!name.starts_with("renderD") || (driver != "xe" && driver != "i915")) continue;
    const std::string path = "/dev/dri/" + name;
    topo::Check problem;
    if (::access(path.c_str(), R_OK | W_OK) == 0) {
      ++usable;
    } else {
      problem = {fail_call(path.c_str()).value().cause,
                 "join the group that owns it (usermod -aG render $USER) and log in again; in a "
                 "container or a batch job, ask for the device"};
    }
    // A scheduler may have given the job only some of the GPUs.
    report.judge("render node", problem, gpu::present() ? Verdict::warning : Verdict::failure,
                 fmt::format("{}, driven by {}", path, driver));
  }
  return usable;
}

topo::Problem no_gpu(size_t render_nodes) {
  const std::string cause = "no GPU: " + gpu::absence_reason();
  if (render_nodes == 0 && !intel_gpu_on_the_bus()) {
    return {"no GPU: there is no Intel GPU on this machine's PCI bus",
            "run on a node that has one; to try xe_verbs without one, put xe-run --sim=max before "
            "the command"};
  }
  if (render_nodes == 0) {
    return {cause,
            "load a kernel driver that knows this GPU (modprobe xe; see dmesg), and make "
            "sure that you may open /dev/dri/renderD*"};
  }
  for (const char* name : {"ZE_AFFINITY_MASK", "ZE_ENABLE_ALT_DRIVERS"}) {
    if (const char* value = std::getenv(name)) {
      return {cause, fmt::format("correct or unset {}={}", name, value)};
    }
  }
  return {cause,
          "install Intel's Level Zero driver, libze_intel_gpu.so.1 (intel/compute-runtime), "
          "in a release that knows this GPU"};
}

void check_loader(Report& report) {
  Dl_info loader{};
  if (::dladdr(reinterpret_cast<void*>(gpu::level_zero.zeInit), &loader) != 0) {
    return report.ok("loader", topo::resolve(loader.dli_fname));
  }
  report.add(Verdict::failure, "loader",
             {gpu::absence_reason(), "install libze_loader.so.1 (Debian: libze1)"});
}

const char* how_to_avoid_bounce(gpu::Device& device) {
  if (gpu::quirks_of(device).value_or(gpu::DriverQuirks{}).never_closes) {
    return "update Intel's Level Zero driver, or allocate with MPI_Alloc_mem and a memory kind";
  }
  if (&device.first_tile() != &device) {
    return "set ZE_FLAT_DEVICE_HIERARCHY=FLAT, or allocate on one tile";
  }
  return "set NEOReadDebugKeys=1 RenderCompressedBuffersEnabled=0 EnableDeviceUsmAllocationPool=0, "
         "or allocate with MPI_Alloc_mem and a memory kind";
}

// Exports what a program would allocate, and what the provider falls back on.
void check_export(Report& report, const std::string& name, gpu::Device& device) {
  const std::string check = name + " export";
  constexpr size_t kSize = 4 * kMiB;
  const auto own = gpu::allocate_exportable(device, kSize);
  const auto memory = own ? allocate_as_programs_do(device, kSize) : fail(own);
  const auto span = memory ? gpu::query_pointer(memory->get(), kSize) : fail(memory);
  if (!span) {
    return report.add(Verdict::failure, check,
                      {span.error().cause, "see dmesg, and update Intel's Level Zero driver"});
  }
  const auto dmabuf = span->allocation->dmabuf();
  if (dmabuf) return report.ok(check, "default allocations are sent as they are");
  report.add(Verdict::warning, check,
             {"default allocations cost one more copy on the GPU, since " + dmabuf.error().cause,
              how_to_avoid_bounce(device)});
}

void check_bar(Report& report, const std::string& name, const gpu::DeviceInfo& info) {
  if (info.bar_size == 0) return report.skip(name + " BAR", "sysfs gives no size");
  topo::Check problem;
  if (info.small_bar()) {
    problem = {fmt::format("only {} of {} MiB can be reached by the CPU or a NIC",
                           info.bar_size / kMiB, info.memory_size / kMiB),
               "turn on Resizable BAR and Above 4G Decoding in the firmware"};
  }
  report.judge(name + " BAR", problem, Verdict::warning,
               fmt::format("{} MiB", info.bar_size / kMiB));
}

}  // namespace

std::vector<size_t> gpus_for_jobs() {
  std::vector<size_t> discrete;
  std::vector<size_t> integrated;
  for (size_t index = 0; index < gpu::devices().size(); ++index) {
    (gpu::devices()[index]->info().integrated ? integrated : discrete).push_back(index);
  }
  return discrete.empty() ? integrated : discrete;
}

void check_gpus(Report& report) {
  report.begin("GPUs");
  const xe_sim_control* const simulation = stand_in();
  if (simulation != nullptr) report.note_simulated(simulation->describe());
  const bool pretended = simulation != nullptr && gpu::present();
  const size_t render_nodes = pretended ? 0 : check_render_nodes(report);
  check_loader(report);
  const topo::Check rejected = check_rejected_cards();
  if (!gpu::present()) {
    return report.add(Verdict::failure, "GPU", rejected.value_or(no_gpu(render_nodes)));
  }
  if (rejected) report.add(Verdict::warning, "GPU", *rejected);

  for (const gpu::Driver* driver : gpu::drivers()) {
    report.ok("driver", fmt::format("version {}.{}.{}", driver->version >> 24,
                                    (driver->version >> 16) & 0xff, driver->version & 0xffff));
  }
  const std::vector<size_t> used = gpus_for_jobs();
  for (size_t index = 0; index < gpu::devices().size(); ++index) {
    gpu::Device& device = *gpu::devices()[index];
    const gpu::DeviceInfo& info = device.info();
    const std::string name = fmt::format("GPU {}", index);
    if (std::find(used.begin(), used.end(), index) == used.end()) {
      report.skip(name, info.name + " is integrated, and xe-run gives ranks the discrete GPUs");
      continue;
    }
    report.ok(name, fmt::format("{} at {}, {} MiB", info.name, info.pci_address,
                                info.memory_size / kMiB));
    check_export(report, name, device);
    if (!pretended || info.bar_size != 0) check_bar(report, name, info);
  }
}

}  // namespace xe::doctor
