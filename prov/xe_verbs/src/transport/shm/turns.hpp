// Chooses how two peers read from each other at the same time: by turns through their pipelines, or
// both at once by cross-memory attach. Which is faster depends on the caches that their cores
// share, and processes migrate, so both ways are timed.
#pragma once

#include <algorithm>
#include <chrono>

namespace xe::shm {

class TurnChooser {
 public:
  using Duration = std::chrono::duration<float, std::nano>;

  // Now and then it chooses the slower way, to time it again.
  bool takes_turns() { return (by_turns_ <= at_once_) != (++choices_ % 32 == 0); }

  // The duration is that of both turns.
  void note_turns(size_t size, Duration duration) { note(by_turns_, size, duration); }
  void note_cma(size_t size, Duration duration) { note(at_once_, size, duration); }

 private:
  // A read that lost its core counts as only so slow.
  static void note(float& cost, size_t size, Duration duration) {
    const float sample = duration.count() / static_cast<float>(size);
    cost = cost == 0 ? sample : (cost + std::min(sample, 2 * cost)) / 2;
  }

  // In nanoseconds for each byte, or zero until it has been timed.
  float by_turns_ = 0;
  float at_once_ = 0;
  unsigned choices_ = 0;
};

}  // namespace xe::shm
