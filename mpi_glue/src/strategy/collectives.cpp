#include "strategy/collectives.hpp"

#include "algorithm/broadcast.hpp"
#include "algorithm/exchange.hpp"
#include "strategy/group.hpp"
#include "strategy/neighbours.hpp"
#include "strategy/staging.hpp"

namespace xe::glue {
namespace {

using algorithm::Spans;

Spans view(const SpanList& list) { return {list.data(), list.size()}; }

// The blocks of a send or receive buffer that matter on this rank.
struct Side {
  Side(const Blocks& blocks, size_t count) : address(blocks.address) {
    auto found = blocks.pieces(count);
    valid = found.has_value();
    if (valid) pieces = std::move(*found);
  }

  Data block(size_t index) const { return pieces[index].data(address.get()); }
  bool has_same_buffer(const Side& other) const {
    return address.get() == other.address.get() && address.get() != MPI_BOTTOM;
  }
  void drop_null_peers(const std::vector<int>& peers) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (peers[i] == MPI_PROC_NULL) pieces[i] = {0, 0, MPI_BYTE};
    }
  }

  Address address;
  Pieces pieces;
  bool valid = false;
};

// Returns false if the call is left to MPI. In place, `received` is also read.
bool takes_engine(Call& call, const Group& group, const Side& sent, const Side& received,
                  bool in_place = false) {
  if (group.size == 0 || !sent.valid || !received.valid) return false;
  if (group.has_engine()) return true;
  constexpr const char* kReason = "a collective that MPI runs on the CPU";
  stage(call, sent.address, sent.pieces, Access::read, kReason);
  stage(call, received.address, received.pieces, in_place ? Access::both : Access::write, kReason);
  return false;
}

// `own` is this rank's one block, and `all` has a block for each rank.
void check_aliasing(const Group& group, const Side& own, const Side& all) {
  if (group.inter || own.pieces.empty() || all.pieces.empty()) return;
  const Piece& one = own.pieces[0];
  const Piece& other = all.pieces[group.rank];
  if (one.count == other.count && one.type == other.type && !one.is_empty() &&
      own.address.get() == offset_by(all.address.get(), other.offset) && is_plain(one.type)) {
    refuse_aliasing();
  }
}

// Only the forms with one count tell every rank the size of every block.
bool forwards(const Group& group, const Blocks& all, const Span& block) {
  return !group.inter && !all.has_places() && algorithm::forwards(group.topology(), block.size);
}

void exchange(Schedule& schedule, const Packing& packing, const Group& group, Spans sent,
              Spans received) {
  algorithm::exchange_pairwise(schedule, group.topology(),
                               {sent, received, group.first_peer(), packing.writes_directly()});
}

// Empty messages are sent too, since a receiver may have room for more.
void exchange_with_neighbours(Schedule& schedule, const Packing& packing,
                              const Neighbours& neighbours, Spans sent, Spans received,
                              bool all_to_all) {
  schedule.fence();
  for (size_t n = 0; n < received.size(); ++n) {
    const size_t index = all_to_all ? neighbours.nth_received(n) : n;
    Message message = Message::receive(neighbours.from[index], received[index]);
    message.may_be_short = packing.writes_directly();
    if (message.peer != MPI_PROC_NULL) schedule.add(message);
  }
  for (size_t i = 0; i < neighbours.to.size(); ++i) {
    const Message message = Message::send(neighbours.to[i], sent[all_to_all ? i : 0]);
    if (message.peer != MPI_PROC_NULL) schedule.add(message);
  }
}

void with_neighbours(Call& call, const Blocks& send, const Blocks& receive, MPI_Comm comm,
                     bool all_to_all) {
  const Neighbours neighbours(comm);
  if (!neighbours.has_topology()) return;
  const Group group(comm);
  Side sent(send, all_to_all ? neighbours.to.size() : std::min<size_t>(neighbours.to.size(), 1));
  Side received(receive, neighbours.from.size());
  if (all_to_all) sent.drop_null_peers(neighbours.to);
  received.drop_null_peers(neighbours.from);
  if (!takes_engine(call, group, sent, received)) return;
  group.run(call, [&](Schedule& schedule, Packing& packing) {
    const SpanList inputs = packing.inputs(sent.address.get(), sent.pieces);
    const SpanList outputs = packing.outputs(received.address.get(), received.pieces);
    exchange_with_neighbours(schedule, packing, neighbours, view(inputs), view(outputs),
                             all_to_all);
  });
}

}  // namespace

// An intercommunicator's root hands the data to the other group's first rank.
void broadcast(Call& call, const Blocks& buffer, int root, MPI_Comm comm) {
  Group group(comm);
  if (!group.is_valid_root(root) || group.repeat(call, &buffer, nullptr, root)) return;
  const bool is_root = group.is_root(root);
  const Side sent(buffer, is_root ? 1 : 0);
  const Side received(buffer, !is_root && group.has_block(root) ? 1 : 0);
  if (!takes_engine(call, group, sent, received)) return;
  group.run(call, [&](Schedule& schedule, Packing& packing) {
    if (root == MPI_PROC_NULL) return;
    const Span data = is_root ? packing.input(sent.block(0)) : packing.output(received.block(0));
    if (group.inter && !is_root && group.rank == 0) {
      schedule.receive(group.first_peer() + root, data);
    }
    schedule.fence();
    if (root == MPI_ROOT) return schedule.send(group.first_peer(), data);
    algorithm::broadcast(schedule, group.topology(), data, group.inter ? 0 : root);
  });
}

void gather(Call& call, const Blocks& send, const Blocks& receive, int root, MPI_Comm comm) {
  Group group(comm);
  if (!group.is_valid_root(root)) return;
  if (group.repeat(call, &send, group.is_root(root) ? &receive : nullptr, root)) return;
  const bool in_place = send.in_place() && !group.inter && group.is_root(root);
  const Side sent(send, group.has_block(root) && !in_place ? 1 : 0);
  const Side received(receive, group.is_root(root) ? group.peers : 0);
  if (!takes_engine(call, group, sent, received, in_place)) return;
  check_aliasing(group, sent, received);
  group.run(call, [&](Schedule& schedule, Packing& packing) {
    Span own;
    if (group.has_block(root)) own = packing.input(in_place ? received.block(root) : sent.block(0));
    const SpanList blocks = packing.outputs(received.address.get(), received.pieces);
    schedule.fence();
    if (forwards(group, receive, blocks.empty() ? own : blocks[0])) {
      return algorithm::gather_by_tree(schedule, group.topology(), own, view(blocks), root);
    }
    if (!group.is_root(root)) return schedule.send(group.first_peer() + root, own);
    if (!group.inter) schedule.copy(blocks[root], own);
    exchange(schedule, packing, group, {}, view(blocks));
  });
}

void scatter(Call& call, const Blocks& send, const Blocks& receive, int root, MPI_Comm comm) {
  Group group(comm);
  if (!group.is_valid_root(root)) return;
  if (group.repeat(call, group.is_root(root) ? &send : nullptr, &receive, root)) return;
  const bool in_place = receive.in_place() && !group.inter && group.is_root(root);
  const Side sent(send, group.is_root(root) ? group.peers : 0);
  const Side received(receive, group.has_block(root) && !in_place ? 1 : 0);
  if (!takes_engine(call, group, sent, received)) return;
  check_aliasing(group, received, sent);
  group.run(call, [&](Schedule& schedule, Packing& packing) {
    const SpanList blocks = packing.inputs(sent.address.get(), sent.pieces);
    Span own;
    if (group.has_block(root)) own = in_place ? blocks[root] : packing.output(received.block(0));
    schedule.fence();
    if (forwards(group, send, blocks.empty() ? own : blocks[0])) {
      return algorithm::scatter_by_tree(schedule, group.topology(), view(blocks), own, root);
    }
    if (group.is_root(root)) {
      if (!group.inter) schedule.copy(own, blocks[root]);
      return exchange(schedule, packing, group, view(blocks), {});
    }
    Message message = Message::receive(group.first_peer() + root, own);
    message.may_be_short = packing.writes_directly();
    if (own.size != 0) schedule.add(message);
  });
}

void allgather(Call& call, const Blocks& send, const Blocks& receive, MPI_Comm comm) {
  Group group(comm);
  if (group.repeat(call, &send, &receive)) return;
  const bool in_place = send.in_place() && !group.inter;
  const Side sent(send, in_place ? 0 : 1);
  const Side received(receive, group.peers);
  if (!takes_engine(call, group, sent, received, in_place)) return;
  check_aliasing(group, sent, received);
  group.run(call, [&](Schedule& schedule, Packing& packing) {
    const Span own = packing.input(in_place ? received.block(group.rank) : sent.block(0),
                                   sent.has_same_buffer(received) ? Copy::always : Copy::if_needed);
    const SpanList blocks = packing.outputs(received.address.get(), received.pieces);
    schedule.fence();
    if (!group.inter) return algorithm::allgather(schedule, group.topology(), own, view(blocks));
    exchange(schedule, packing, group, view(SpanList(group.peers, own)), view(blocks));
  });
}

void alltoall(Call& call, const Blocks& send, const Blocks& receive, MPI_Comm comm) {
  Group group(comm);
  if (group.repeat(call, &send, &receive)) return;
  const bool in_place = send.in_place() && !group.inter;
  const Side sent(send, in_place ? 0 : group.peers);
  const Side received(receive, group.peers);
  if (!takes_engine(call, group, sent, received, in_place)) return;
  const bool regular = !group.inter && !receive.has_places();
  const bool aliased = regular && sent.has_same_buffer(received);
  if (aliased && !sent.pieces[0].is_empty() && sent.pieces[0].type == received.pieces[0].type) {
    refuse_aliasing();
  }
  if (!group.inter && sent.has_same_buffer(received) && send.shares_arrays_with(receive)) {
    refuse_aliasing();
  }
  group.run(call, [&](Schedule& schedule, Packing& packing) {
    const bool forwarded =
        regular && group.has_default_settings() &&
        algorithm::forwards_all_to_all(group.topology(), received.block(0).bytes());
    if (forwarded) packing.placement = Placement::on_host(nullptr);
    const Side& source = in_place ? received : sent;
    const SpanList inputs = packing.inputs(source.address.get(), source.pieces,
                                           in_place || aliased ? Copy::always : Copy::if_needed);
    const SpanList outputs = packing.outputs(received.address.get(), received.pieces);
    schedule.fence();
    if (forwarded) {
      return algorithm::all_to_all_by_forwarding(schedule, group.topology(), view(inputs),
                                                 view(outputs));
    }
    if (!group.inter) schedule.copy(outputs[group.rank], inputs[group.rank]);
    exchange(schedule, packing, group, view(inputs), view(outputs));
  });
}

void neighbour_allgather(Call& call, const Blocks& send, const Blocks& receive, MPI_Comm comm) {
  with_neighbours(call, send, receive, comm, false);
}

void neighbour_alltoall(Call& call, const Blocks& send, const Blocks& receive, MPI_Comm comm) {
  with_neighbours(call, send, receive, comm, true);
}

}  // namespace xe::glue
