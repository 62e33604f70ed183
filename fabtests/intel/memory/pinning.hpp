#pragma once

#include <sys/types.h>

#include <cstdint>

namespace xe::intel {

// Whether Linux would pin these pages of a process, as a user pointer and cross-memory attach need.
// It cannot pin a hole, read-only pages for writing, or a mapping of a buffer object, which has no
// pages that it manages.
bool can_pin(pid_t process, uint64_t address, uint64_t size, bool for_writing);

}  // namespace xe::intel
