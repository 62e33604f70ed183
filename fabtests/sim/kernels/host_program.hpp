// Runs kernels on the CPU, one work item after another.
#pragma once

#include "core/backing.hpp"

namespace xe::sim {

std::shared_ptr<Program> load_for_host(std::span<const std::byte> spirv);
void run_on_host(const Launch& launch);

}  // namespace xe::sim
