// Reads the kernel's release, configuration and GPU modules, and judges dma-buf sharing from them.
#include "topo/kernel.hpp"

#include <cstdio>
#include <utility>

#include "topo/sysfs.hpp"

namespace xe::topo {
namespace {

// The first Linux release in which xe can pin a shared buffer in GPU memory.
constexpr std::pair kPinsInPlace{6, 19};

bool older_than(const std::string& release, std::pair<int, int> wanted) {
  std::pair<int, int> version;
  return std::sscanf(release.c_str(), "%d.%d", &version.first, &version.second) == 2 &&
         version < wanted;
}

std::string read_configuration(const std::string& root, const std::string& release) {
  for (const std::string& path : {"/boot/config-" + release, "/lib/modules/" + release + "/config",
                                  "/lib/modules/" + release + "/build/.config"}) {
    if (std::string text = read_text(root + path); !text.empty()) return text;
  }
  return {};
}

bool is_out_of_tree(const std::string& root, const std::string& module) {
  return read_text(root + "/sys/module/" + module + "/taint").find('O') != std::string::npos;
}

}  // namespace

std::string gpu_module(const std::string& root) {
  // Only the module's directory is certain to exist. Files such as srcversion and initstate depend
  // on how it was built.
  for (const char* module : {"xe", "i915"}) {
    if (!resolve(root + "/sys/module/" + module).empty()) return module;
  }
  return {};
}

Check check_gpu_module(const std::string& root) {
  if (!gpu_module(root).empty()) return {};
  return Problem{"neither the xe nor the i915 kernel module is loaded", "run modprobe xe as root"};
}

Kernel read_kernel(const std::string& root) {
  Kernel kernel;
  kernel.release = read_text(root + "/proc/sys/kernel/osrelease");
  kernel.xe_out_of_tree = is_out_of_tree(root, "xe");
  kernel.i915_out_of_tree = is_out_of_tree(root, "i915");
  const std::string configuration = read_configuration(root, kernel.release);
  if (configuration.empty()) return kernel;
  const auto has = [&](const char* text) { return configuration.find(text) != std::string::npos; };
  kernel.peer_to_peer = has("CONFIG_PCI_P2PDMA=y");
  // Only an explicit "is not set" counts: a kernel that does not list the option may still have the
  // behaviour.
  kernel.move_notify = !has("CONFIG_DMABUF_MOVE_NOTIFY is not set");
  return kernel;
}

Check check_sharing_in_place(const Kernel& kernel, const std::string& gpu_driver,
                             const std::string& nic_driver) {
  if (gpu_driver == "i915" && !kernel.i915_out_of_tree) {
    return Problem{"mainline i915 shares buffers only in system memory",
                   "use Intel's out-of-tree i915 (intel-gpu-i915-backports), or the xe driver"};
  }
  if (gpu_driver != "xe") return {};
  constexpr const char* kOptions =
      "boot a kernel with CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY";
  if (kernel.peer_to_peer == false) return Problem{"it lacks CONFIG_PCI_P2PDMA", kOptions};
  // mlx5 can follow a buffer that moves. Every other NIC driver pins it.
  const bool nic_pins = !nic_driver.starts_with("mlx5");
  const bool too_old = !kernel.xe_out_of_tree && older_than(kernel.release, kPinsInPlace);
  if (nic_pins && too_old) {
    return Problem{
        "before Linux 6.19, xe pins buffers only in system memory",
        "boot Linux 6.19 or later, with CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY"};
  }
  if (kernel.move_notify == false) return Problem{"it lacks CONFIG_DMABUF_MOVE_NOTIFY", kOptions};
  return {};
}

}  // namespace xe::topo
