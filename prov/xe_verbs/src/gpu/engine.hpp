// A device's command lists and events.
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

namespace xe::gpu {

// Lives as long as the process, and so does what it creates, on first use.
class Engine {
 public:
  // Each has a command list of its own, so that the directions overlap and no copy waits for a
  // kernel.
  enum Lane { to_host, from_host, on_device, compute, kLanes };

  // Appends one command that signals the event. Nobody else uses the lane meanwhile.
  using Append = std::function<Status(ze_command_list_handle_t, ze_event_handle_t)>;
  // What must stay allocated until a command ends.
  using Held = std::array<std::shared_ptr<DeviceAllocation>, 2>;

  explicit Engine(Device& device) : device_(device) {}

  Result<std::unique_ptr<Work>> submit(Lane lane, const Append& append, Held held = {});
  Result<std::unique_ptr<Work>> copy(Lane lane, void* to, const void* from, size_t size,
                                     Held held = {});

 private:
  class Command;

  struct List {
    std::mutex mutex;
    ze_command_list_handle_t handle = nullptr;
    std::atomic<bool> hung{false};  // Its commands will never end.
    std::atomic<Clock::time_point> next_hang_check{};
  };

  Status create_list(Lane lane);
  Result<ze_event_handle_t> take_event();
  void return_event(ze_event_handle_t event);

  Device& device_;
  std::array<List, kLanes> lists_;

  std::mutex events_mutex_;
  std::vector<ze_event_handle_t> idle_events_;
  ze_event_pool_handle_t pool_ = nullptr;  // The newest.
  uint32_t unused_in_pool_ = 0;
};

// Waits for work that may have failed to start.
inline Status finish(const Result<std::unique_ptr<Work>>& work) {
  return work ? (*work)->wait() : fail(work);
}

}  // namespace xe::gpu
