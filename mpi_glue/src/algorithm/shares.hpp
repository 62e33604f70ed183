// How a large buffer is divided among the ranks of each node, so that each of them, and so each
// NIC, carries a part of it between the nodes.
#pragma once

#include <numeric>

#include "common/bytes.hpp"
#include "engine/schedule.hpp"
#include "engine/topology.hpp"
#include "runtime/function_ref.hpp"

namespace xe::glue::algorithm {

// Up to this many bytes for each rank, the number of steps matters more than the bytes. Device data
// may then go through the host, as an eager message does: a kernel would cost more.
constexpr size_t kSmall = 2 * kKiB;

// Parts `first` up to `last` of a range in `count` parts, which start a multiple of `unit` apart.
inline Range parts_of(const Range& whole, size_t unit, int first, int last, int count) {
  const size_t each = round_up((whole.size + count - 1) / count, unit);
  return whole.part(first * each, (last - first) * each);
}

// There are as many shares on every node. On one with fewer ranks, some own several in a row.
struct Shares {
  Range range(int share) const { return parts_of({0, size}, unit, share, share + 1, count); }

  // The rank of a node that owns a share. The root, if it is there, owns the first.
  int owner(int node, int share) const {
    const std::vector<int>& ranks = topology.nodes[node];
    return ranks[(first_index(node) + share * ranks.size() / count) % ranks.size()];
  }

  Range owned_by(int rank) const {
    const int node = topology.node_of[rank];
    const int ranks = static_cast<int>(topology.nodes[node].size());
    const int place = (topology.index_of[rank] - first_index(node) + ranks) % ranks;
    const auto first_of = [&](int index) { return (index * count + ranks - 1) / ranks; };
    return parts_of({0, size}, unit, first_of(place), first_of(place + 1), count);
  }

  int first_index(int node) const {
    return topology.node_of[root] == node ? topology.index_of[root] : 0;
  }

  const Topology& topology;
  size_t size;
  size_t unit;
  int count;
  int root = 0;
};

// The range of a buffer that a rank is to end up with.
using Wanted = FunctionRef<Range(int rank)>;

// Each rank of the node has its own shares in `owned`, and gets what it wants in `output`.
inline void gather_shares(Schedule& schedule, const Shares& shares, const Span& owned,
                          Wanted wanted, const Span& output) {
  const Topology& topology = shares.topology;
  const std::span<const int> ranks = topology.local_ranks();
  const Range own = shares.owned_by(topology.rank);
  const Range own_wanted = wanted(topology.rank);
  // Each rank starts at another peer, so that no device's links serve everyone at once.
  for (size_t turn = 1; turn < ranks.size(); ++turn) {
    const int peer = ranks[(topology.index() + turn) % ranks.size()];
    schedule.send(peer, owned.part(own.overlap(wanted(peer)).within(own)));
    schedule.receive(peer,
                     output.part(shares.owned_by(peer).overlap(own_wanted).within(own_wanted)));
  }
  const Range kept = own.overlap(own_wanted);
  schedule.copy(output.part(kept.within(own_wanted)), owned.part(kept.within(own)));
}

}  // namespace xe::glue::algorithm
