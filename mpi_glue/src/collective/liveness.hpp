// Limits how often a rank that spins on shared memory checks that its peer is still alive. The
// check, ProcessIdentity::has_ended, reads /proc and is too slow for every pass of the loop.
#pragma once

#include <chrono>

namespace xe::glue::collective {

class LivenessTimer {
 public:
  // Returns true at most once in each interval, and not before the first has passed.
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
