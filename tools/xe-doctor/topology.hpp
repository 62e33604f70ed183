// Draws where the GPUs and NICs lie in the PCI tree.
#pragma once

#include <string>
#include <vector>

#include "topo/pci.hpp"

namespace xe::doctor {

struct Leaf {
  topo::PciDevice place;
  std::string label;
};

// Returns the lines of a tree of NUMA nodes, host bridges, and those bridges at which the routes to
// the leaves divide.
std::vector<std::string> draw_topology(const std::vector<Leaf>& leaves);

}  // namespace xe::doctor
