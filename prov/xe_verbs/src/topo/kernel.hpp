// Checks whether the kernel lets a NIC reach GPU memory. Each `root` is prefixed to the paths that
// are read.
#pragma once

#include <optional>
#include <string>

#include "topo/problem.hpp"

namespace xe::topo {

// Returns "xe" if that module is loaded, else "i915" if that is, else "". A driver that is built
// into the kernel counts as loaded.
std::string gpu_module(const std::string& root = "");

// Returns a problem if neither module is loaded.
Check check_gpu_module(const std::string& root = "");

// The facts about the running kernel that bear on dma-buf sharing.
struct Kernel {
  std::string release;
  // Whether each module was built outside the kernel's tree. The release then says nothing about
  // it.
  bool xe_out_of_tree = false;
  bool i915_out_of_tree = false;
  // These options are unset if the kernel's configuration is not installed.
  std::optional<bool> peer_to_peer;  // CONFIG_PCI_P2PDMA
  std::optional<bool> move_notify;   // CONFIG_DMABUF_MOVE_NOTIFY
};

Kernel read_kernel(const std::string& root = "");

// Returns a reason to expect that the kernel shares a GPU buffer with a NIC only in system memory.
// Such a kernel moves a buffer that is allowed to lie there, and refuses one that is not. This is a
// guess, since vendors carry patches. The drivers are named as in PciDevice::driver.
Check check_sharing_in_place(const Kernel& kernel, const std::string& gpu_driver,
                             const std::string& nic_driver);

}  // namespace xe::topo
