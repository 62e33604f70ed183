// Moves and verifies data between two processes, through libfabric and the installed provider. The
// doctor runs it as a program of its own: settings are read once, and a driver may crash or hang.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "gpu/device.hpp"

namespace xe::doctor {

// One for each protocol; the last is too large for the driver's pools.
inline constexpr std::array kTrialSizes{size_t{8}, 4 * kKiB, 100 * kKiB, 3 * kMiB};

// What follows kRouteDone in the line of each route, summed over both processes.
constexpr const char* kRouteDone = "route verified:";
inline constexpr std::array kTrialCounters{"staged_bytes", "device_bounce_bytes", "ipc_bytes",
                                           "rdma_bytes",   "cma_bytes",           "stream_bytes"};
// What follows it is the cause.
constexpr const char* kTrialFailed = "trial failed: ";

// `ends` holds each route's sender, then its receiver: 0 is host memory, and n is GPU n - 1. It
// stops at the first failure. Returns the exit status.
int run_trial(const std::vector<uint64_t>& ends);

// With no word of exporting, so that the driver may compress, pool or split it.
Result<std::shared_ptr<std::byte>> allocate_as_programs_do(gpu::Device& device, size_t size);

}  // namespace xe::doctor
