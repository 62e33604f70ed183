// Runs the kernels of a lowered module on the CPU, one work item after another.
#pragma once

#include "kernels/host_program.hpp"

namespace xe::sim {

std::shared_ptr<HostProgram> load_lowered(std::span<const std::byte> spirv, bool unchecked);

}  // namespace xe::sim
