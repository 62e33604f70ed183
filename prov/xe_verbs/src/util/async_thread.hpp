// The process's one sleeping async thread. It answers first contact and keeps time, so that
// neither needs the application to be inside a libfabric call.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <utility>

#include "common/error.hpp"

namespace xe {

using Clock = std::chrono::steady_clock;

// A callback run on the async thread. Callbacks run one at a time and must not block. Once the
// AsyncHandler is destroyed its callback is not running and will not run again; so never create or
// destroy one while holding a lock that any callback takes. A callback may create and destroy
// AsyncHandlers, its own included.
class AsyncHandler {
 public:
  // Runs while `fd` is readable or hung up. The descriptor must outlive the AsyncHandler.
  static Result<AsyncHandler> readable(int fd, std::function<void()> callback);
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

// Runs `work` on the calling thread while no callback runs: how other threads share state with
// callbacks.
void with_async_blocked(const std::function<void()>& work);

// Ends the thread when the provider is unloaded. A later AsyncHandler starts it again.
void stop_async_thread();

}  // namespace xe
