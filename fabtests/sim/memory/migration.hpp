// Shared USM as Intel's driver moves it: while it is on the device its pages are inaccessible, and
// a SIGSEGV handler brings it back. A system call given such an address fails with EFAULT.
#pragma once

#include <cstddef>

namespace xe::sim {

void migrate_to_device(void* base, size_t size);
void forget_migration(void* base);

}  // namespace xe::sim
