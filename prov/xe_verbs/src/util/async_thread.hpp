// The async thread. Each process has one, which sleeps until a descriptor is readable or a timer is
// due. It accepts connections, notices dead peers and runs timeouts, so that none of these needs
// the application to be inside a libfabric call. It starts with the first AsyncHandler.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <utility>

#include "common/error.hpp"

namespace xe {

using Clock = std::chrono::steady_clock;

// Owns the registration of a callback that runs on the async thread.
//
// Callbacks run one at a time, under the async thread's lock, and must not block. Once an
// AsyncHandler is destroyed, its callback is not running and will not run again. Creating or
// destroying one takes that lock, so never do either while holding a lock that a callback takes. A
// callback may create and destroy AsyncHandlers, including its own.
class AsyncHandler {
 public:
  // Calls `callback` repeatedly for as long as `fd` is readable or hung up. The descriptor must
  // outlive the AsyncHandler, and can have only one.
  static Result<AsyncHandler> readable(int fd, std::function<void()> callback);

  // Calls `callback` once in each `period`, the first time after one period.
  static Result<AsyncHandler> every(std::chrono::milliseconds period,
                                    std::function<void()> callback);

  AsyncHandler() = default;
  AsyncHandler(AsyncHandler&& other) noexcept : id_(std::exchange(other.id_, 0)) {}
  AsyncHandler& operator=(AsyncHandler other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~AsyncHandler();

 private:
  explicit AsyncHandler(uint64_t id) : id_(id) {}

  uint64_t id_ = 0;
};

// Runs `work` on the calling thread with the async thread's lock held, so that no callback runs
// meanwhile. This is how other threads reach state that they share with callbacks. Calls may nest.
void with_async_blocked(const std::function<void()>& work);

// Ends the thread when the provider is unloaded. A later AsyncHandler starts it again.
void stop_async_thread();

}  // namespace xe
