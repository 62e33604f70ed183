// What every part of the rig uses, most of it from the simulator.
#pragma once

#include <chrono>
#include <string>

#include "core/state.hpp"

namespace xe::intel {

using sim::address_of;
using sim::counts;
using sim::kGiB;
using sim::kKiB;
using sim::kPage;
using sim::the;

// Thrown to end an ioctl or an mmap with this errno.
struct Errno {
  int code;
};

inline void require(bool condition, int otherwise) {
  if (!condition) throw Errno{otherwise};
}

// Thrown where a GPU would hang or fault. The queue is banned.
struct Hang {
  std::string cause;
  bool requested = false;  // By XE_SIM_LOSE_DEVICE, and so nobody's mistake.
};

template <class T>
T* pointer_from(uint64_t address) {
  return reinterpret_cast<T*>(address);
}

constexpr uint32_t kTimestampHertz = 19'200'000;

inline uint64_t nanoseconds_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The GPU's clock. Never 0 or 1 in its low word, which the driver reads as "not yet written".
inline uint64_t timestamp() { return nanoseconds_now() / (1'000'000'000 / kTimestampHertz) | 2; }

}  // namespace xe::intel
