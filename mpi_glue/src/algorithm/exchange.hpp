// The steps of the collectives that move a block to or from each rank.
#pragma once

#include "algorithm/shares.hpp"

namespace xe::glue::algorithm {

using Spans = std::span<const Span>;

// Small blocks that all ranks know the size of are forwarded, in a logarithmic number of steps.
// That also spares each rank a connection to every other. Within a node it would gain nothing.
inline bool forwards(const Topology& topology, size_t block) {
  return topology.node_count() > 1 && block != 0 && block <= kSmall;
}
// An all-to-all forwards each block several times, so its blocks must be smaller still.
inline bool forwards_all_to_all(const Topology& topology, size_t block) {
  return forwards(topology, 8 * block);
}

// `blocks` matters only at the root.
void gather_by_tree(Schedule& schedule, const Topology& topology, const Span& own, Spans blocks,
                    int root);
void scatter_by_tree(Schedule& schedule, const Topology& topology, Spans blocks, const Span& own,
                     int root);

// `own` may be this rank's block.
void allgather(Schedule& schedule, const Topology& topology, const Span& own, Spans blocks);

// The blocks are on the host.
void all_to_all_by_forwarding(Schedule& schedule, const Topology& topology, Spans sent,
                              Spans received);

// One message to and from each peer, with no forwarding. Block i belongs to peer first_peer + i,
// and either list may be empty.
struct Pairwise {
  Spans sent;
  Spans received;
  int first_peer;
  bool may_be_short;
};
void exchange_pairwise(Schedule& schedule, const Topology& topology, const Pairwise& exchange);

}  // namespace xe::glue::algorithm
