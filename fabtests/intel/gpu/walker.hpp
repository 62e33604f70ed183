#pragma once

#include "gpu/instruction.hpp"
#include "gpu/registers.hpp"

namespace xe::intel {

// What STATE_BASE_ADDRESS has set.
struct Heaps {
  uint64_t general_state = 0;
  uint64_t instructions = 0;
};

// Runs a COMPUTE_WALKER: the kernel, then the write that announces its end.
void walk(const Instruction& command, const Heaps& heaps, Registers& registers,
          const AddressSpace& space);

}  // namespace xe::intel
