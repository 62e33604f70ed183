// What every part of the driver shares: its one lock, its counts, and how it says no.
#pragma once

#include <level_zero/ze_api.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "xe_sim.h"

#define XE_SIM_EXPORT extern "C" __attribute__((visibility("default")))

namespace xe::sim {

// The process's one T. It is never destroyed, since programs call the driver while they exit.
template <class T>
T& the() {
  static auto* const instance = new T;
  return *instance;
}

// Held throughout every driver call, except while it waits.
struct DriverLock : std::mutex {};

struct Counts {
#define XE_SIM_FIELD(name) std::atomic<uint64_t> name = 0;
  XE_SIM_TOTALS(XE_SIM_FIELD)
  XE_SIM_LEVELS(XE_SIM_FIELD)
#undef XE_SIM_FIELD
  std::map<std::string, uint64_t> by_function;  // Under the driver's lock.
};

inline Counts& counts() { return the<Counts>(); }

// Thrown to end a driver call with this result.
struct Refusal {
  ze_result_t result;
};

inline void require(bool condition, ze_result_t otherwise = ZE_RESULT_ERROR_INVALID_ARGUMENT) {
  if (!condition) throw Refusal{otherwise};
}

// Counts and prints a misuse that hardware might let pass, or punish with a hang or wrong bytes.
void violation(const std::string& what);

[[noreturn]] inline void reject(const std::string& what,
                                ze_result_t result = ZE_RESULT_ERROR_INVALID_ARGUMENT) {
  violation(what);
  throw Refusal{result};
}

std::string hex(uint64_t number);

constexpr uint64_t kKiB = 1024, kMiB = 1024 * kKiB, kGiB = 1024 * kMiB, kPage = 4 * kKiB;

constexpr uint64_t round_up(uint64_t size, uint64_t unit) {
  return (size + unit - 1) / unit * unit;
}

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }
inline void* pointer_to(uint64_t address) { return reinterpret_cast<void*>(address); }

}  // namespace xe::sim
