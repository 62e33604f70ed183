// The limit on locked memory, which every registration and queue counts against.
#pragma once

#include <cstdint>

#include "topo/problem.hpp"

namespace xe::topo {

// In bytes; the largest number when there is none.
uint64_t locked_memory_limit();

// Whether the kernel holds this process to it: one with CAP_IPC_LOCK is not.
bool locked_memory_is_limited();

// Finds a limit under which large host messages cannot be registered, and so are copied.
Check check_locked_memory();

// What to say when the limit has been met.
Problem locked_memory_exhausted();

}  // namespace xe::topo
