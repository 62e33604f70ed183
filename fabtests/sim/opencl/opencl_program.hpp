// Runs any module's kernels on Intel's OpenCL runtime for CPUs, with every access checked.
#pragma once

#include "kernels/host_program.hpp"

namespace xe::sim::opencl {

// `kernels` are the module's, each with the sub-group size that it is to run with.
std::shared_ptr<HostProgram> load(const spirv::Module& module, std::vector<Signature> kernels);

}  // namespace xe::sim::opencl
