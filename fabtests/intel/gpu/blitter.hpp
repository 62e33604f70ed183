#pragma once

#include "gpu/instruction.hpp"
#include "memory/address_space.hpp"

namespace xe::intel {

// Runs one of the copy engine's copies or fills, on linear memory. Throws Hang on any other.
void blit(const Instruction& command, const AddressSpace& space);

}  // namespace xe::intel
