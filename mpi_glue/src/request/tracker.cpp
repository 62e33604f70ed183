#include "request/tracker.hpp"

#include <boost/unordered/unordered_flat_map.hpp>
#include <list>

#include "runtime/lifetime.hpp"
#include "runtime/progress.hpp"

namespace xe::glue {
namespace {

using Operations = std::list<std::shared_ptr<Operation>>;

// MPI is never called under the mutex: its file layer calls back into the glue.
struct Tracker {
  std::mutex mutex;
  boost::unordered_flat_map<MPI_Request, std::shared_ptr<Operation>> by_handle;
  Operations detached;
};

// Forgets each detached operation for which `finished` is true.
template <class Finished>
void sweep(Finished&& finished) {
  auto& tracker = process_wide<Tracker>();
  Operations taken;
  {
    const std::lock_guard lock(tracker.mutex);
    taken.swap(tracker.detached);
  }
  const size_t removed =
      taken.remove_if([&](const auto& operation) { return finished(*operation); });
  detached_count -= removed;
  tracked_count -= removed;
  const std::lock_guard lock(tracker.mutex);
  tracker.detached.splice(tracker.detached.begin(), taken);
}

}  // namespace

MPI_Request track(std::shared_ptr<Operation> operation) {
  MPI_Request handle = idle_request();
  auto& tracker = process_wide<Tracker>();
  const std::lock_guard lock(tracker.mutex);
  tracker.by_handle.emplace(handle, std::move(operation));
  ++tracked_count;
  return handle;
}

void untrack(MPI_Request& handle) {
  auto& tracker = process_wide<Tracker>();
  std::unique_lock lock(tracker.mutex);
  const auto freed_unlocked = std::move(tracker.by_handle.at(handle));
  tracker.by_handle.erase(handle);
  lock.unlock();
  --tracked_count;
  free_idle_request(handle);
}

Operation* operation_of(MPI_Request handle) {
  auto& tracker = process_wide<Tracker>();
  const std::lock_guard lock(tracker.mutex);
  const auto found = tracker.by_handle.find(handle);
  return found != tracker.by_handle.end() ? found->second.get() : nullptr;
}

std::vector<Tracked> operations_of(std::span<const MPI_Request> handles) {
  std::vector<Tracked> operations;
  auto& tracker = process_wide<Tracker>();
  const std::lock_guard lock(tracker.mutex);
  operations.reserve(std::min(handles.size(), tracker.by_handle.size()));
  for (size_t i = 0; i < handles.size(); ++i) {
    if (handles[i] == MPI_REQUEST_NULL) continue;
    const auto found = tracker.by_handle.find(handles[i]);
    if (found != tracker.by_handle.end()) operations.push_back({int(i), found->second.get()});
  }
  return operations;
}

void detach(std::shared_ptr<Operation> operation) {
  auto& tracker = process_wide<Tracker>();
  const std::lock_guard lock(tracker.mutex);
  tracker.detached.push_back(std::move(operation));
  ++detached_count;
  ++tracked_count;
}

void poll_detached() {
  if (!any_detached()) return;
  // Sends only hold memory, and mostly finish in order: those behind a pending one can wait.
  bool send_pending = false;
  sweep([&](Operation& operation) {
    if (operation.receives) return operation.poll();
    send_pending = send_pending || !operation.poll();
    return !send_pending;
  });
}

void drain_detached(FunctionRef<bool(const Operation&)> chosen, Unmatched receives) {
  sweep([&](Operation& operation) {
    if (!chosen(operation)) return false;
    if (operation.receives && !operation.poll()) {
      if (receives == Unmatched::keep) return false;
      operation.cancel();
    }
    operation.wait();
    return true;
  });
}

}  // namespace xe::glue
