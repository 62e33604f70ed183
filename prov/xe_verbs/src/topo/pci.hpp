// Finds GPUs and NICs in the PCI tree, and measures the distance between them. Each `root` is
// prefixed to the sysfs paths that are read.
#pragma once

#include <compare>
#include <span>
#include <string>
#include <vector>

namespace xe::topo {

// A device's position. Every field keeps its default for a device that is not on a PCI bus.
struct PciDevice {
  std::string address;  // For example, 0000:3a:00.0.
  std::string driver;   // For example, xe or mlx5_core.
  // The path from the host bridge, through each bridge below it, to the device.
  std::vector<std::string> route;
  int numa_node = -1;
};

PciDevice pci_device(const std::string& address, const std::string& root = "");

// Returns the PCI device behind the verbs device `name`.
PciDevice nic_device(const std::string& name, const std::string& root = "");

// The closest part of the machine that two devices share.
enum class Shared { pci_switch, host_bridge, numa_node, machine, unknown };

// The distance between a GPU and a NIC. The nearer of two compares less.
struct Distance {
  Shared shared = Shared::unknown;
  // For devices under one switch, the number of levels that the GPU's traffic climbs.
  size_t bridges = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 sees a zero in the generated body.
  auto operator<=>(const Distance&) const = default;
};

Distance distance(const PciDevice& gpu, const PciDevice& nic);

// Returns the distance from `nic` to the nearest of `gpus`.
Distance distance(std::span<const PciDevice> gpus, const PciDevice& nic);

// Returns whether this thread may run on a processor of the device's NUMA node.
bool is_near_cpu(const PciDevice& device, const std::string& root = "");

// Returns a phrase that completes "the NIC is ...".
const char* describe(const Distance& distance);

}  // namespace xe::topo
