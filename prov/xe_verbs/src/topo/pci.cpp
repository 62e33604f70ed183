// Derives a device's position in the PCI tree from its sysfs path, and compares positions.
#include "topo/pci.hpp"

#include <sched.h>

#include <algorithm>
#include <charconv>

#include "topo/sysfs.hpp"

namespace xe::topo {
namespace {

constexpr const char* kNics = "/sys/class/infiniband/";

bool is_pci_address(const std::string& name) {
  return std::count(name.begin(), name.end(), ':') == 2 && name.size() > 2 &&
         name[name.size() - 2] == '.';
}

// Describes the PCI device that a symbolic link in sysfs leads to. A sub-function's directory lies
// below that of its PCI device, so the last PCI address in the path is the device.
PciDevice device_at(const std::string& link) {
  const std::string path = resolve(link) + '/';
  PciDevice device;
  std::string directory;
  for (size_t start = 0, end = 0; (end = path.find('/', start)) != std::string::npos;
       start = end + 1) {
    const std::string name = path.substr(start, end - start);
    if (is_pci_address(name)) {
      device.address = name;
      directory = path.substr(0, end);
    } else if (!name.starts_with("pci") || name.find(':') == std::string::npos) {
      continue;
    }
    device.route.push_back(name);
  }
  if (directory.empty()) return {};
  device.driver = resolved_name(directory + "/driver");
  const std::string node = read_text(directory + "/numa_node");
  std::from_chars(node.data(), node.data() + node.size(), device.numa_node);
  return device;
}

}  // namespace

PciDevice pci_device(const std::string& address, const std::string& root) {
  if (!is_pci_address(address)) return {};
  return device_at(root + "/sys/bus/pci/devices/" + address);
}

PciDevice nic_device(const std::string& name, const std::string& root) {
  return device_at(root + kNics + name + "/device");
}

Distance distance(const PciDevice& gpu, const PciDevice& nic) {
  if (gpu.route.empty() || nic.route.empty()) return {};
  const auto fork =
      std::mismatch(gpu.route.begin(), gpu.route.end(), nic.route.begin(), nic.route.end()).first;
  const auto common = fork - gpu.route.begin();
  // The first two elements are the host bridge and the root port. Devices that share both have a
  // switch between them.
  if (common >= 2) return {Shared::pci_switch, static_cast<size_t>(gpu.route.end() - fork)};
  if (common == 1) return {Shared::host_bridge};
  return {gpu.numa_node == nic.numa_node ? Shared::numa_node : Shared::machine};
}

Distance distance(std::span<const PciDevice> gpus, const PciDevice& nic) {
  Distance nearest;
  for (const PciDevice& gpu : gpus) nearest = std::min(nearest, distance(gpu, nic));
  return nearest;
}

bool is_near_cpu(const PciDevice& device, const std::string& root) {
  cpu_set_t allowed;
  if (device.numa_node < 0 || ::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return true;
  const auto is_allowed_cpu = [&](const std::string& name) {
    int cpu = -1;
    if (name.starts_with("cpu")) std::from_chars(name.data() + 3, name.data() + name.size(), cpu);
    return cpu >= 0 && CPU_ISSET(cpu, &allowed);
  };
  return std::ranges::any_of(
      list_directory(root + "/sys/devices/system/node/node" + std::to_string(device.numa_node)),
      is_allowed_cpu);
}

const char* describe(const Distance& distance) {
  switch (distance.shared) {
    case Shared::pci_switch:
      return "under the same PCIe switch";
    case Shared::host_bridge:
      return "under the same host bridge";
    case Shared::numa_node:
      return "on the same NUMA node";
    case Shared::machine:
      return "on another NUMA node";
    case Shared::unknown:
      break;
  }
  return "at an unknown distance";
}

}  // namespace xe::topo
