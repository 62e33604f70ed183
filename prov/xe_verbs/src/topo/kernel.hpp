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
  bool xe_out_of_tree = false;  // The release then says nothing about the driver's age.
  // Unset where the kernel's configuration is not installed.
  std::optional<bool> peer_to_peer;  // CONFIG_PCI_P2PDMA
  std::optional<bool> move_notify;   // CONFIG_DMABUF_MOVE_NOTIFY
};

Kernel read_kernel(const std::string& root = "");

// Finds a problem where registering a dma-buf is known to move the buffer into system memory: the
// registration succeeds, and the GPU then works on it across PCIe. The drivers are named as in
// PciDevice::driver.
Check check_dmabuf_stays_in_gpu(const Kernel& kernel, const std::string& gpu_driver,
                                const std::string& nic_driver);

}  // namespace xe::topo
