// Keeps the provider from freeing device memory while an application's list waits for it.
//
// The driver's free waits for every kernel that might use the memory, and holds the lock of its
// exports meanwhile. With indirect access, that includes a kernel behind the wait. So such a free
// would never end, on whichever thread it ran.
#pragma once

#include <functional>

namespace xe::gpu {

// These bracket each wait, from before it is appended until the host has ended it. The first waits
// for a free that is under way.
void begin_list_wait();
void end_list_wait();

// It takes no lock, so it never waits for a free.
bool has_list_wait();

// Has the reclaimer's thread call `free` once there is no wait.
void free_between_list_waits(std::function<void()> free);

}  // namespace xe::gpu
