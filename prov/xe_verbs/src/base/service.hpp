// The process's one sleeping service thread. It answers first contact and keeps time, so that
// neither needs the application to be inside a libfabric call.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <utility>

#include "base/error.hpp"

namespace xe {

using Clock = std::chrono::steady_clock;

// A callback run on the service thread. Callbacks run one at a time and must not block. Once the
// Watch is destroyed its callback is not running and will not run again; so never create or destroy
// one while holding a lock that any callback takes. A callback may create and destroy Watches, its
// own included.
class Watch {
 public:
  // Runs while `fd` is readable or hung up. The descriptor must outlive the Watch.
  static Result<Watch> readable(int fd, std::function<void()> callback);
  static Result<Watch> every(std::chrono::milliseconds period, std::function<void()> callback);

  Watch() = default;
  Watch(Watch&& other) noexcept : id_(std::exchange(other.id_, 0)) {}
  Watch& operator=(Watch other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Watch();

 private:
  explicit Watch(uint64_t id) : id_(id) {}

  uint64_t id_ = 0;
};

// Runs `work` on the calling thread while no callback runs: how other threads share state with
// callbacks.
void between_callbacks(const std::function<void()>& work);

// Ends the thread when the provider is unloaded. A later Watch starts it again.
void stop_service();

}  // namespace xe
