// A module whose kernels run on the CPU. Simple OpenCL C is lowered and compiled with clang, which
// every build has. Any other module, SYCL's above all, goes to Intel's OpenCL runtime for CPUs.
#pragma once

#include <level_zero/ze_api.h>

#include "kernels/kernel_memory.hpp"
#include "kernels/spirv.hpp"

namespace xe::sim {

// Its functions throw BuildFailure.
class HostProgram : public Program {
 public:
  virtual void run(const Launch& launch, KernelMemory& memory) = 0;
  // Runs a launch that needs no checks. Returns false if the module has no code for that.
  virtual bool run_unchecked(const Launch&) { return false; }
};

// The sub-group size of a kernel that requires none, by its name.
using SubGroupSizes = std::function<uint32_t(std::string_view)>;

// `unchecked` asks for code that `run_unchecked` can use.
std::shared_ptr<HostProgram> load_for_host(const ze_module_desc_t& source,
                                           const SubGroupSizes& sub_group_sizes, bool unchecked);

}  // namespace xe::sim
