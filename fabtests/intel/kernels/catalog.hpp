// No GPU code is run. A launch names its kernel only by the address of that code, so the rig knows
// each kernel by its bytes, and runs a substitute on the CPU.
#pragma once

#include <functional>

#include "kernels/decoded_launch.hpp"

namespace xe::intel {

struct Kernel {
  KernelBinary binary;
  std::function<void(const Launch&)> run;  // Throws Hang. It keeps the binary's bytes alive.
};

using Kernels = std::vector<std::shared_ptr<const Kernel>>;

void add_kernels(const void* module, Kernels kernels);
void remove_kernels(const void* module);

// The kernel that starts at `entry`: the application's, or one of the driver's own. Throws Hang.
std::shared_ptr<const Kernel> recognise_kernel(const AddressSpace& space, uint64_t entry);

}  // namespace xe::intel
