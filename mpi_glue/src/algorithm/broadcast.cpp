#include "algorithm/broadcast.hpp"

namespace xe::glue::algorithm {
namespace {

// From this size on, each rank of a node forwards a share.
constexpr size_t kSharedFrom = 256 * kKiB;
constexpr size_t kSegment = 1 * kMiB;

// Sends a share down a tree of its owners. In a deep tree, a rank forwards one segment while it
// receives the next.
void forward_between_nodes(Schedule& schedule, const Shares& shares, int share, const Span& data) {
  const int nodes = shares.topology.node_count();
  const int root_node = shares.topology.node_of[shares.root];
  const auto rank_at = [&](int place) { return shares.owner((root_node + place) % nodes, share); };
  const int place = (shares.topology.node() - root_node + nodes) % nodes;
  const int radix = shares.size <= kSmall ? 4 : 2;
  const size_t segment = nodes > radix + 1 ? kSegment : data.size;
  for (size_t at = 0; at < data.size; at += segment) {
    const Span part = data.part(data.range().part(at, segment));
    if (place != 0) {
      schedule.receive(rank_at((place - 1) / radix), part);
      schedule.fence();
    }
    for (int child = radix * place + 1; child <= radix * (place + 1) && child < nodes; ++child) {
      schedule.send(rank_at(child), part);
    }
  }
}

}  // namespace

void broadcast(Schedule& schedule, const Topology& topology, const Span& data, int root) {
  const bool shared = data.size >= kSharedFrom && topology.size() > 2;
  const Shares shares{topology, data.size, kCacheLine, shared ? topology.widest : 1, root};
  const Span owned = data.part(shares.owned_by(topology.rank));
  if (topology.rank == root) {
    for (const int peer : topology.local_ranks()) {
      if (peer != root) schedule.send(peer, data.part(shares.owned_by(peer)));
    }
  } else if (topology.node() == topology.node_of[root]) {
    schedule.receive(root, owned);
    schedule.fence();
  }
  for (int share = 0; share < shares.count; ++share) {
    if (shares.owner(topology.node(), share) != topology.rank) continue;
    forward_between_nodes(schedule, shares, share, data.part(shares.range(share)));
  }
  const auto wanted = [&](int rank) { return rank == root ? Range() : data.range(); };
  gather_shares(schedule, shares, owned, wanted, data);
}

}  // namespace xe::glue::algorithm
