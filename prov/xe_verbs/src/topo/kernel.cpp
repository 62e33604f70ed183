#include "topo/kernel.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <utility>

#include "topo/sysfs.hpp"

namespace xe::topo {
namespace {

// The first release in which xe can pin a shared buffer where it lies.
constexpr std::pair kPinsInPlace{6, 18};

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

Problem moves_buffers(const std::string& why, const char* remedy) {
  return {fmt::format("the kernel would move a registered buffer out of GPU memory ({})", why),
          fmt::format("boot {}, or set FI_XE_VERBS_DMABUF=always to register regardless", remedy)};
}

}  // namespace

std::string gpu_module(const std::string& root) {
  // Only the directory is always there: srcversion and initstate depend on how it was built.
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
  kernel.xe_out_of_tree = read_text(root + "/sys/module/xe/taint").find('O') != std::string::npos;
  const std::string configuration = read_configuration(root, kernel.release);
  if (configuration.empty()) return kernel;
  const auto has = [&](const char* text) { return configuration.find(text) != std::string::npos; };
  kernel.peer_to_peer = has("CONFIG_PCI_P2PDMA=y");
  // A kernel that does not list the option is not known to lack the behaviour.
  kernel.move_notify = !has("CONFIG_DMABUF_MOVE_NOTIFY is not set");
  return kernel;
}

Check check_dmabuf_stays_in_gpu(const Kernel& kernel, const std::string& gpu_driver,
                                const std::string& nic_driver) {
  if (gpu_driver != "xe") return {};
  constexpr const char* kOptions = "a kernel with CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY";
  if (kernel.peer_to_peer == false) return moves_buffers("it lacks CONFIG_PCI_P2PDMA", kOptions);
  if (kernel.move_notify == false) {
    return moves_buffers("it lacks CONFIG_DMABUF_MOVE_NOTIFY", kOptions);
  }
  const bool nic_pins = !nic_driver.starts_with("mlx5");  // mlx5 follows a buffer that moves.
  if (nic_pins && !kernel.xe_out_of_tree && older_than(kernel.release, kPinsInPlace)) {
    return moves_buffers("before Linux 6.18, xe pins buffers in system memory",
                         "Linux 6.18 or later");
  }
  return {};
}

}  // namespace xe::topo
