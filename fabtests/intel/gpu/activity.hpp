// Lets queues and waiting threads sleep. Hardware sees a store to a semaphore at once, but a thread
// has to look. So they look often just after something has happened, and ever more rarely later.
#pragma once

#include <cstdint>
#include <functional>

namespace xe::intel {

// Something has happened, or is about to, that a sleeper may be waiting for.
void wake_sleepers();

// For a thread of the application's. False if the time, which may be negative for none, runs out.
bool sleep_until(const std::function<bool()>& condition, int64_t timeout_ns);

// A batch is under way from its queue's start_work() to its end_work(), except while it stalls.
void start_work();
void end_work();
void stall_until(const std::function<bool()>& condition);

// Returns when every queue is empty or stalled.
void drain_queues();

}  // namespace xe::intel
