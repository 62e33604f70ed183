#pragma once

#include <string>
#include <vector>

#include "topo/pci.hpp"

namespace xe::doctor {

struct Leaf {
  topo::PciDevice place;
  std::string label;
};

// A tree of NUMA nodes, host bridges and the bridges at which the leaves' routes part.
std::vector<std::string> draw_topology(const std::vector<Leaf>& leaves);

}  // namespace xe::doctor
