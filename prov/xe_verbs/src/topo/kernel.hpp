// Whether the kernel lets a NIC reach GPU memory. `root` is where the file system starts.
#pragma once

#include <optional>
#include <string>

#include "topo/problem.hpp"

namespace xe::topo {

// "xe", else "i915", else empty. A driver built into the kernel counts.
std::string gpu_module(const std::string& root = "");

Check check_gpu_module(const std::string& root = "");

struct Kernel {
  std::string release;
  // The release says nothing about a module that was built outside the kernel's tree.
  bool xe_out_of_tree = false;
  bool i915_out_of_tree = false;
  // Unset where the kernel's configuration is not installed.
  std::optional<bool> peer_to_peer;  // CONFIG_PCI_P2PDMA
  std::optional<bool> move_notify;   // CONFIG_DMABUF_MOVE_NOTIFY
};

Kernel read_kernel(const std::string& root = "");

// Finds a reason to expect that the kernel shares a buffer with a NIC only in system memory. It
// then moves a buffer that may lie there, and refuses one that may not. This is a guess, since
// vendors carry patches. The drivers are named as in PciDevice::driver.
Check check_sharing_in_place(const Kernel& kernel, const std::string& gpu_driver,
                             const std::string& nic_driver);

}  // namespace xe::topo
