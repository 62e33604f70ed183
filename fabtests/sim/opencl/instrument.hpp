// Rewrites a SPIR-V module so that a CPU runtime can run it on device addresses, which the CPU
// cannot use. Each access that may be to global memory first asks a host function for its address.
#pragma once

#include "kernels/spirv.hpp"

namespace xe::sim::opencl {

enum class Access : uint64_t {
  global,
  generic,      // It may also be to private or local memory.
  declaration,  // This is no access. It gives the place of one of the module's own variables.
};

using Hook = uint64_t (*)(uint64_t address, uint64_t size, uint64_t alignment, Access access);

// The name of a kernel that is added to the module. It takes the Hook as a 64-bit number, declares
// the module's variables to it, and must run before any other.
constexpr const char* kAttachKernel = "xe_sim_attach";

// Each kernel runs as if with the sub-group size that `kernels` gives it.
std::string instrument(const spirv::Module& module, std::span<const Signature> kernels);

}  // namespace xe::sim::opencl
