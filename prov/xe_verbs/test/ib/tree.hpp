// A made-up file system, for the code that reads /sys, /proc and /boot.
#pragma once

#include <criterion/criterion.h>

#include <filesystem>
#include <fstream>

#include "topo/pci.hpp"

namespace xe::test {

namespace fs = std::filesystem;

class Tree {
 public:
  Tree() { cr_assert(::mkdtemp(root.data()) != nullptr); }
  ~Tree() {
    std::error_code ignored;
    fs::remove_all(root, ignored);
  }

  void write(const std::string& path, const std::string& text) const {
    fs::create_directories(fs::path(root + path).parent_path());
    std::ofstream(root + path) << text << '\n';
  }

  void link(const std::string& path, const std::string& target) const {
    fs::create_directories(fs::path(root + path).parent_path());
    fs::create_directories(root + target);
    fs::create_symlink(root + target, root + path);
  }

  topo::PciDevice device(const std::string& route, int numa_node, const std::string& driver) const {
    const std::string directory = "/sys/devices/" + route;
    const std::string address = fs::path(route).filename();
    write(directory + "/numa_node", std::to_string(numa_node));
    link(directory + "/driver", "/sys/bus/pci/drivers/" + driver);
    link("/sys/bus/pci/devices/" + address, directory);
    return topo::pci_device(address, root);
  }

  topo::PciDevice nic(const std::string& name, const std::string& route, int numa_node) const {
    device(route, numa_node, "ice");
    link("/sys/class/infiniband/" + name + "/device", "/sys/devices/" + route);
    return topo::nic_device(name, root);
  }

  std::string root = fs::temp_directory_path() / "xe_topology.XXXXXX";
};

}  // namespace xe::test
