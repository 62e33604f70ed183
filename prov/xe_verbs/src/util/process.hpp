// Facts about this process that several layers need.
#pragma once

#include <atomic>
#include <cstdint>

namespace xe {

// Identifies the node. Two processes have the same id if they share a kernel, a network namespace
// and a pid namespace, and so can reach each other's Unix sockets and name each other by pid.
uint64_t node_id();

// The number of endpoints that are open in this process.
inline constinit std::atomic<int> open_endpoints{0};

}  // namespace xe
