// The limit on locked memory (ulimit -l), which every host MR and every queue counts against.
#pragma once

#include <cstdint>

#include "topo/problem.hpp"

namespace xe::topo {

// Returns the limit in bytes, or the largest uint64_t if there is none.
uint64_t locked_memory_limit();

// Returns whether the kernel enforces a limit on this process. It does not if the process has
// CAP_IPC_LOCK.
bool locked_memory_is_limited();

// Returns a problem if the limit is so low that large host messages may be copied instead of
// registered.
Check check_locked_memory();

// Returns the problem to report when the limit has been reached.
Problem locked_memory_exhausted();

}  // namespace xe::topo
