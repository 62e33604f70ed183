// The operations that outlast their calls.
//
// The application holds an idle request in place of MPI's, which only its operation touches.
#pragma once

#include <atomic>
#include <span>

#include "request/operation.hpp"

namespace xe::glue {

inline constinit std::atomic<size_t> tracked_count = 0;

// While there are none, the calls on requests go straight to MPI.
inline bool requests_tracked() { return tracked_count.load(std::memory_order_relaxed) != 0; }

MPI_Request track(std::shared_ptr<Operation> operation);
// Frees the handle and nulls it.
void untrack(MPI_Request& handle);

// Null for a request that is MPI's own. The operation lasts until its handle is untracked.
Operation* operation_of(MPI_Request handle);

struct Tracked {
  int index;
  Operation* operation;
};
std::vector<Tracked> operations_of(std::span<const MPI_Request> handles);

// Keeps an operation that the application will not complete, until it is done.
void detach(std::shared_ptr<Operation> operation);
void poll_detached();
inline int then_poll_detached(int code) {
  poll_detached();
  return code;
}

inline constinit std::atomic<size_t> detached_count = 0;
inline bool any_detached() { return detached_count.load(std::memory_order_relaxed) != 0; }

enum class Unmatched { keep, cancel };
// Waits for the chosen detached sends. Receives are left, or cancelled.
void drain_detached(FunctionRef<bool(const Operation&)> chosen, Unmatched receives);

}  // namespace xe::glue
