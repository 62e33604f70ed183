// Whether a peer's process still runs. Unlike a pidfd this holds no descriptor, and containers
// allow it.
#pragma once

#include <chrono>
#include <cstdint>

namespace xe::glue::collective {

// Plain bytes, for shared memory.
struct Process {
  static Process own();
  // False where that cannot be told.
  bool has_ended() const;

  int64_t pid;
  uint64_t start_time;  // Tells it from a later process with its pid. Zero if unknown.
};

// Says when it is time to look at a peer's process again.
class LivenessTimer {
 public:
  bool is_due() {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_ < kInterval) return false;
    last_ = now;
    return true;
  }

 private:
  static constexpr auto kInterval = std::chrono::milliseconds(200);

  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace xe::glue::collective
