// The engine runs tasks on an endpoint of the glue's own.
//
// It never calls MPI. So the provider can run it whenever MPI finds its CQ empty, in any MPI call
// of any library, and a thread can run it whatever thread level MPI has. One lock covers the
// endpoint and every task that has started and is not done.
#pragma once

#include <mutex>

#include "common/error.hpp"
#include "common/glue_ops.hpp"

namespace xe::glue {

class Task;

// Opens the endpoint, unless it is open, and returns its name. A progress thread lasts until MPI
// ends.
enum class Progress { as_set, by_thread };
Result<GlueEndpointName> open_engine(Progress progress = Progress::as_set);
// Waits until no peer needs the endpoint for an operation that has ended here.
void flush_engine();
// After MPI has ended.
void close_engine();

// Throws for a name that the provider refuses.
uint64_t address_of(const GlueEndpointName& name);

// Advances every task that can, unless another thread is doing so. Returns whether a message ended.
bool poll_engine();

// Says whether peers may send requests at any time. An idle engine is then polled more often.
void expect_requests(bool expected);

class LockedEngine {
 public:
  LockedEngine();

  // The caller of these holds the lock. `admit` comes once for each start of a task. `advance` then
  // runs it as far as it can go, and the engine goes on from there.
  static void admit();
  static void advance(Task& task);
  static void poll();

 private:
  std::unique_lock<std::mutex> lock_;
};

// For tasks, which run with the lock held.
GlueEndpoint* engine_endpoint();

}  // namespace xe::glue
