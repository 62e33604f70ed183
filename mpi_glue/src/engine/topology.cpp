#include "engine/topology.hpp"

#include <algorithm>
#include <unordered_map>

#include "kernels/kernels.hpp"

namespace xe::glue {

Topology::Topology(std::span<const uint64_t> node_ids, int own_rank) : rank(own_rank) {
  struct Machine {
    size_t ranks = 0;
    size_t placed = 0;
    size_t first_node = 0;
  };
  std::unordered_map<uint64_t, Machine> machines;
  for (const uint64_t id : node_ids) ++machines[id].ranks;
  for (const uint64_t id : node_ids) {
    Machine& machine = machines[id];
    const size_t parts = (machine.ranks - 1) / kernels::kMaxInputs + 1;
    if (machine.placed == 0) {
      machine.first_node = nodes.size();
      nodes.resize(nodes.size() + parts);
    }
    const size_t node = machine.first_node + machine.placed++ * parts / machine.ranks;
    index_of.push_back(nodes[node].size());
    nodes[node].push_back(size());
    node_of.push_back(node);
    widest = std::max<int>(widest, nodes[node].size());
  }
}

}  // namespace xe::glue
