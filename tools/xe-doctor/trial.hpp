// A trial moves and verifies data between two processes, through libfabric and the installed
// provider. xe-doctor runs it as a separate program, because the provider reads its settings only
// once, and because a driver may crash or hang.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "gpu/device.hpp"

namespace xe::doctor {

// There is one size for each protocol. The last is too large for the driver's pools.
inline constexpr std::array kTrialSizes{size_t{8}, 4 * kKiB, 100 * kKiB, 3 * kMiB};

// For each route the trial prints a line with kRouteDone and then these counters, summed over both
// processes.
constexpr const char* kRouteDone = "route verified:";
inline constexpr std::array kTrialCounters{"staged_bytes", "device_bounce_bytes", "ipc_bytes",
                                           "rdma_bytes",   "cma_bytes",           "stream_bytes"};
// A failed trial prints this, followed by the cause.
constexpr const char* kTrialFailed = "trial failed: ";

// Tries each route and returns the exit status, stopping at the first failure. `ends` holds each
// route's sender and then its receiver: 0 is host memory, and n is GPU n - 1.
int run_trial(const std::vector<uint64_t>& ends);

// Allocates device memory without asking for it to be exportable, so that the driver may compress,
// pool or split it as it would an application's.
Result<std::shared_ptr<std::byte>> allocate_as_programs_do(gpu::Device& device, size_t size);

}  // namespace xe::doctor
