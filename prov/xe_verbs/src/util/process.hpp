// Facts about this process that several layers need.
#pragma once

#include <atomic>
#include <cstdint>

namespace xe {

// Equal in processes that can reach each other's local sockets and name each other by pid.
uint64_t node_id();

inline constinit std::atomic<int> open_endpoints{0};

}  // namespace xe
