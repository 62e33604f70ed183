// Where GPUs and NICs sit, from sysfs. `root` is where the file system starts.
#pragma once

#include <compare>
#include <span>
#include <string>
#include <vector>

namespace xe::topo {

// Every field is empty for a device that is not on a PCI bus.
struct PciDevice {
  std::string address;             // 0000:3a:00.0
  std::string driver;              // xe, i915, mlx5_core, ice, bnxt_en
  std::vector<std::string> route;  // The host bridge, each bridge below it, then the device.
  int numa_node = -1;
};

PciDevice pci_device(const std::string& address, const std::string& root = "");

// The device beneath the verbs device `name`.
PciDevice nic_device(const std::string& name, const std::string& root = "");

// The closest thing that two devices share.
enum class Shared { pci_switch, host_bridge, numa_node, machine, unknown };

// Nearer compares less.
struct Distance {
  Shared shared = Shared::unknown;
  size_t bridges = 0;  // Under one switch: how many the GPU's traffic climbs through.

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees a zero in the generated body.
  auto operator<=>(const Distance&) const = default;
};

Distance distance(const PciDevice& gpu, const PciDevice& nic);

// To the nearest of them.
Distance distance(std::span<const PciDevice> gpus, const PciDevice& nic);

// Completes "the NIC is ...".
const char* describe(const Distance& distance);

}  // namespace xe::topo
