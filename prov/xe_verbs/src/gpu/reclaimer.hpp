// A thread for freeing imports. The driver's free waits for every kernel that might use the memory,
// and the async thread must not wait so long. The thread lives only while it has work.
#pragma once

#include <functional>

namespace xe::gpu {

// Jobs run one at a time, in order, and are destroyed before the next starts.
void reclaim_later(std::function<void()> job);

// Returns when no job is running. For the exit handler, after which jobs make no driver call.
void await_running_reclaim();

}  // namespace xe::gpu
