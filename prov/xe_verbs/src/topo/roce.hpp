// Reads how the administrator has configured a RoCE port.
#pragma once

#include <cstdint>
#include <string>

namespace xe::topo {

// Returns the traffic class that is set for the port in its driver, or else for rdma_cm, or else
// zero. Flow control and congestion marking usually apply only to that class. `root` is prefixed to
// the paths that are read.
uint8_t roce_traffic_class(const std::string& device, unsigned port, const std::string& root = "");

}  // namespace xe::topo
