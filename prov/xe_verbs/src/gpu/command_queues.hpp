// Submits copies and kernels to one device, and owns the command lists and events for that.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "gpu/copy.hpp"
#include "gpu/device.hpp"
#include "gpu/level_zero.hpp"
#include "util/async_thread.hpp"
#include "util/job_thread.hpp"

namespace xe::gpu {

// It lives as long as the process. Its lists and events are created on first use, and destroyed
// only where an old driver needs a list replaced.
class CommandQueues {
 public:
  // Each kind has a command list of its own, so that the directions overlap and no copy waits for a
  // kernel.
  enum QueueKind { to_host, from_host, on_device, compute, kKinds };

  // Appends one command that signals the event. No other thread uses the list meanwhile.
  using Append = std::function<Status(ze_command_list_handle_t, ze_event_handle_t)>;
  // These allocations are kept alive until the command ends.
  using Held = std::array<std::shared_ptr<DeviceAllocation>, 2>;

  explicit CommandQueues(Device& device) : device_(device) {}

  // `size` is the number of bytes that the command copies.
  Result<std::unique_ptr<Work>> submit(QueueKind kind, const Append& append, Held held = {},
                                       size_t size = 0);
  Result<std::unique_ptr<Work>> copy(QueueKind kind, void* to, const void* from, size_t size,
                                     Held held = {});

  // These serve an ApplicationList. The lock is that of the compute list, which guards the kernels.
  bool has_copy_engine() const;
  Result<ze_event_handle_t> take_event();
  std::unique_lock<std::mutex> lock_kernels() { return std::unique_lock(lists_[compute].mutex); }

  // It makes the launches that their callers must not wait for.
  JobThread& launcher() { return launcher_; }

 private:
  class Command;

  // Each command shares the ownership of its list.
  using ListHandle = std::shared_ptr<std::remove_pointer_t<ze_command_list_handle_t>>;

  struct List {
    std::mutex mutex;
    ListHandle handle;
    ListHandle replaced;   // The previous list, until this one has a command.
    bool replays = false;  // See Driver::replays_copies.
    size_t blits = 0;
    std::atomic<bool> hung{false};  // Its commands will never end.
    std::atomic<Clock::time_point> next_hang_check{};
  };

  Status create_list(QueueKind kind);
  void return_event(ze_event_handle_t event);

  Device& device_;
  std::array<List, kKinds> lists_;
  JobThread launcher_{"xe_verbs_launch"};

  std::mutex events_mutex_;
  std::vector<ze_event_handle_t> idle_events_;
  ze_event_pool_handle_t pool_ = nullptr;  // New events come from this pool.
  uint32_t unused_in_pool_ = 0;
};

// Waits for work that may have failed to start.
inline Status finish(const Result<std::unique_ptr<Work>>& work) {
  return work ? (*work)->wait() : fail(work);
}

}  // namespace xe::gpu
