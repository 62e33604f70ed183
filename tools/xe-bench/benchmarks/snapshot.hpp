// Reads and writes device memory as an application does: with a kernel, and so through the caches.
#pragma once

#include <memory>

#include "ze_app.hpp"

namespace xe::bench {

// Must not outlive its Gpu.
class SnapshotKernel {
 public:
  explicit SnapshotKernel(const ze_app::Gpu& gpu);

  // Returns when the kernel has finished. The size and both addresses are multiples of four.
  void copy(void* to, const void* from, size_t size) const;

 private:
  const ze_app::Gpu& gpu_;
  std::unique_ptr<_ze_module_handle_t, decltype(&zeModuleDestroy)> module_;
  std::unique_ptr<_ze_kernel_handle_t, decltype(&zeKernelDestroy)> kernel_;
};

}  // namespace xe::bench
