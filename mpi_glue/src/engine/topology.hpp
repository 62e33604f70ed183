// Which of a communicator's ranks share a node.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace xe::glue {

// Within a node every rank talks to every other, and one kernel combines their data. So a machine
// with more ranks than a kernel has inputs counts as several nodes.
struct Topology {
  Topology(std::span<const uint64_t> node_ids, int own_rank);

  int size() const { return static_cast<int>(node_of.size()); }
  int node_count() const { return static_cast<int>(nodes.size()); }
  int node() const { return node_of[rank]; }
  int index() const { return index_of[rank]; }
  std::span<const int> local_ranks() const { return nodes[node()]; }

  int rank;
  std::vector<std::vector<int>> nodes;  // Each one's ranks, in order.
  std::vector<int> node_of;
  std::vector<int> index_of;  // A rank's place among those of its node.
  int widest = 0;             // The most ranks that a node has.
};

}  // namespace xe::glue
