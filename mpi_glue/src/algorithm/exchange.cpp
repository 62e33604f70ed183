#include "algorithm/exchange.hpp"

#include <bit>

namespace xe::glue::algorithm {
namespace {

// A rank's place in a binomial tree, counted from the root. Its subtree is the `size` places from
// its own on, and its children are at the powers of two below that size.
struct Subtree {
  Subtree(const Topology& topology, int root_rank)
      : ranks(topology.size()),
        root(root_rank),
        place((topology.rank - root + ranks) % ranks),
        size(place == 0 ? ranks : std::min(place & -place, ranks - place)) {}

  int rank_at(int offset) const { return (root + place + offset) % ranks; }
  int parent() const { return rank_at(-(place & -place)); }
  Range child_blocks(int offset, size_t block) const {
    return {offset * block, std::min(offset, size - offset) * block};
  }

  int ranks;
  int root;
  int place;
  int size;
};

// Bruck's algorithm: a rank holds the blocks from its own on, and doubles them in each round.
void allgather_by_doubling(Schedule& schedule, const Topology& topology, const Span& own,
                           Spans blocks) {
  const int ranks = topology.size();
  const auto rank_at = [&](int offset) { return (topology.rank + offset + ranks) % ranks; };
  std::vector<size_t> bounds{0};
  for (int i = 0; i < ranks; ++i) bounds.push_back(bounds.back() + blocks[rank_at(i)].size);
  const Span held = schedule.scratch(blocks[topology.rank].device, bounds.back());
  const auto part = [&](int first, int count) {
    return held.part({bounds[first], bounds[first + count] - bounds[first]});
  };
  schedule.copy(part(0, 1), own);
  for (int distance = 1; distance < ranks; distance *= 2) {
    schedule.fence();
    const int count = std::min(distance, ranks - distance);
    schedule.send(rank_at(-distance), part(0, count));
    schedule.receive(rank_at(distance), part(distance, count));
  }
  schedule.fence();
  for (int i = 0; i < ranks; ++i) schedule.copy(blocks[rank_at(i)], part(i, 1));
}

// The nodes form a ring. Each block enters each node once, through the rank that has its owner's
// place there, which hands it to the node's other ranks while the next block arrives.
void allgather_by_ring(Schedule& schedule, const Topology& topology, const Span& own,
                       Spans blocks) {
  const int nodes = topology.node_count();
  const auto node_at = [&](int offset) { return (topology.node() + offset + nodes) % nodes; };
  const auto carrier = [&](int offset, int owner) {
    const std::vector<int>& ranks = topology.nodes[node_at(offset)];
    return ranks[topology.index_of[owner] % ranks.size()];
  };
  for (int turn = 0; turn < nodes; ++turn) {
    if (turn > 0) schedule.fence();
    const bool goes_on = turn + 1 < nodes;
    for (const int owner : topology.nodes[node_at(-turn)]) {
      if (carrier(0, owner) != topology.rank) {
        schedule.receive(carrier(0, owner), blocks[owner]);
        continue;
      }
      const Span& block = owner == topology.rank ? own : blocks[owner];
      if (goes_on) schedule.send(carrier(1, owner), block);
      for (const int peer : topology.local_ranks()) {
        if (peer != topology.rank) schedule.send(peer, block);
      }
      schedule.copy(blocks[owner], block);
    }
    for (const int owner : topology.nodes[node_at(-turn - 1)]) {
      if (goes_on && carrier(0, owner) == topology.rank) {
        schedule.receive(carrier(-1, owner), blocks[owner]);
      }
    }
  }
}

}  // namespace

void gather_by_tree(Schedule& schedule, const Topology& topology, const Span& own, Spans blocks,
                    int root) {
  const Subtree tree(topology, root);
  if (tree.size == 1) return schedule.send(tree.parent(), own);
  const size_t block = tree.place == 0 ? blocks[0].size : own.size;
  const Span held = schedule.scratch(own.device, tree.size * block);
  for (int child = 1; child < tree.size; child *= 2) {
    schedule.receive(tree.rank_at(child), held.part(tree.child_blocks(child, block)));
  }
  schedule.copy(tree.place == 0 ? blocks[root] : held, own);
  schedule.fence();
  if (tree.place != 0) return schedule.send(tree.parent(), held);
  for (int i = 1; i < tree.size; ++i) {
    schedule.copy(blocks[tree.rank_at(i)], held.part({i * block, block}));
  }
}

void scatter_by_tree(Schedule& schedule, const Topology& topology, Spans blocks, const Span& own,
                     int root) {
  const Subtree tree(topology, root);
  if (tree.size == 1) return schedule.receive(tree.parent(), own);
  const Span& first = tree.place == 0 ? blocks[root] : own;
  const Span held = schedule.scratch(first.device, tree.size * first.size);
  if (tree.place != 0) schedule.receive(tree.parent(), held);
  for (int i = 1; tree.place == 0 && i < tree.size; ++i) {
    schedule.copy(held.part({i * first.size, first.size}), blocks[tree.rank_at(i)]);
  }
  schedule.fence();
  for (int child = std::bit_floor(unsigned(tree.size - 1)); child > 0; child /= 2) {
    schedule.send(tree.rank_at(child), held.part(tree.child_blocks(child, first.size)));
  }
  schedule.copy(own, tree.place == 0 ? first : held.part(own.range()));
}

void allgather(Schedule& schedule, const Topology& topology, const Span& own, Spans blocks) {
  size_t total = 0;
  for (const Span& block : blocks) total += block.size;
  if (total == 0) return;
  const bool small = forwards(topology, (total - 1) / blocks.size() + 1);
  (small ? allgather_by_doubling : allgather_by_ring)(schedule, topology, own, blocks);
}

// Bruck's algorithm: held block i has i ranks yet to travel, and covers one bit of that in a round.
void all_to_all_by_forwarding(Schedule& schedule, const Topology& topology, Spans sent,
                              Spans received) {
  const int ranks = topology.size();
  const auto rank_at = [&](int offset) { return (topology.rank + offset + ranks) % ranks; };
  const size_t block = received[0].size;
  const Span held = schedule.scratch(nullptr, ranks * block);
  const Span outgoing = schedule.scratch(nullptr, ranks / 2 * block);
  const Span incoming = schedule.scratch(nullptr, outgoing.size);
  for (int i = 0; i < ranks; ++i) schedule.copy(held.part({i * block, block}), sent[rank_at(i)]);
  for (int bit = 1; bit < ranks; bit *= 2) {
    // Calls move(held blocks, their range in the message), and returns the message's range.
    const auto each_run = [&](auto&& move) {
      Range message;
      for (int first = bit; first < ranks; first += 2 * bit) {
        const Span run = held.part(held.range().part(first * block, bit * block));
        move(run, Range{message.size, run.size});
        message.size += run.size;
      }
      return message;
    };
    schedule.fence();
    const Range message =
        each_run([&](const Span& run, Range at) { schedule.copy(outgoing.part(at), run); });
    schedule.fence();
    schedule.send(rank_at(bit), outgoing.part(message));
    schedule.receive(rank_at(-bit), incoming.part(message));
    schedule.fence();
    each_run([&](const Span& run, Range at) { schedule.copy(run, incoming.part(at)); });
  }
  schedule.fence();
  for (int i = 0; i < ranks; ++i) {
    schedule.copy(received[rank_at(-i)], held.part({i * block, block}));
  }
}

// In each turn the peer that a rank sends to receives from it, so a fence between turns is safe.
void exchange_pairwise(Schedule& schedule, const Topology& topology, const Pairwise& exchange) {
  constexpr size_t kMessagesAtOnce = 64;
  const auto& [sent, received, first_peer, may_be_short] = exchange;
  const size_t turns = std::max({size_t(topology.size()), sent.size(), received.size()});
  size_t fenced = schedule.steps.size();
  for (size_t turn = first_peer == 0 ? 1 : 0; turn < turns; ++turn) {
    const size_t to = (topology.rank + turn) % turns;
    const size_t from = (topology.rank + turns - turn) % turns;
    if (to < sent.size()) schedule.send(first_peer + to, sent[to]);
    if (from < received.size() && received[from].size != 0) {
      Message message = Message::receive(first_peer + from, received[from]);
      message.may_be_short = may_be_short;
      schedule.add(message);
    }
    if (schedule.steps.size() - fenced < kMessagesAtOnce) continue;
    schedule.fence();
    fenced = schedule.steps.size();
  }
}

}  // namespace xe::glue::algorithm
