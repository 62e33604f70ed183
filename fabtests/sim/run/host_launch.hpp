// Runs a launch on the CPU, and checks and counts its accesses.
#pragma once

#include "core/backing.hpp"

namespace xe::sim {

void run_on_host(const Launch& launch);

}  // namespace xe::sim
