#include "collective/network.hpp"

#include <bit>

namespace xe::glue::collective {
namespace {

constexpr size_t kBroadcastChunk = 4 * kMiB;
// How many peers an alltoall talks to at once.
constexpr int kAlltoallWindow = 32;

// An allreduce among a power of two of nodes' leaders.
struct Butterfly {
  Batch& batch;
  Messages& messages;
  kernels::Reduction reduction;
  const std::vector<int>& leaders;
  int node;
  Buffer sum;
  Buffer incoming;

  // The lower node's operand comes first, wherever the operation is done.
  void add(int other, Range range) const {
    Inputs inputs{(sum + range.offset).data, incoming.data};
    if (other < node) std::swap(inputs[0], inputs[1]);
    batch.reduce(reduction, inputs, sum + range.offset, range.size);
  }

  // Everyone reduces everything, so all must do it on the host to get the same bits.
  void by_doubling(Range range, int distance) const {
    for (; distance > 0; distance /= 2) {
      const int other = node ^ distance;
      messages.exchange(leaders[other], sum, range.size, leaders[other], incoming, range.size);
      add(other, range);
    }
  }

  // Reduce-scatter on the way down, allgather on the way back.
  void by_halving(Range range, int distance) const {
    if (distance == 0) return;
    const int other = node ^ distance;
    const int rank = leaders[other];
    const Range kept = range.share(other < node ? 1 : 0, 2);
    const Range given = range.share(other < node ? 0 : 1, 2);
    messages.exchange(rank, sum + given.offset, given.size, rank, incoming, kept.size);
    add(other, kept);
    by_halving(kept, distance / 2);
    messages.exchange(rank, sum + kept.offset, kept.size, rank, sum + given.offset, given.size);
  }
};

}  // namespace

void run_alone(Batch& batch, const Task& task) {
  if (task.output.data == nullptr) return;
  batch.copy(task.output, task.input + task.wanted.offset, task.output_size(0, 1));
  batch.wait();
}

Network::Network(MPI_Comm comm, int rank, const Nodes& nodes, Node* node)
    : comm_(comm), rank_(rank), node_of_(nodes.of_rank), node_(node) {
  for (int member = 0; member < ranks(); member++)
    if (node_of_[member] == this->nodes()) leaders_.push_back(member);
}

int Network::index_on_node(int rank) const {
  return static_cast<int>(std::count(node_of_.begin(), node_of_.begin() + rank, node_of_[rank]));
}

void Network::run_on_node(Batch& batch, const Task& task) {
  if (node_ != nullptr)
    node_->run(batch, task);
  else
    run_alone(batch, task);
}

void Network::run(Batch& batch, const Task& task) {
  if (task.reduces())
    reduce(batch, task);
  else if (task.pattern == Pattern::spread)
    broadcast(batch, task);
  else if (task.size <= kEagerLimit)
    exchange_eagerly(batch, task);
  else if (task.pattern == Pattern::allgather)
    allgather(batch, task);
  else
    alltoall(batch, task);
  batch.wait();
}

// Each node reduces to its leader, the leaders among themselves, and each spreads the result.
void Network::reduce(Batch& batch, const Task& task) {
  Workspace own_sum;
  Buffer sum;
  const bool leads = rank_ == leaders_[own_node()];
  if (leads) {
    Device* device = task.size <= kEagerLimit ? nullptr : task.device();
    if (device != nullptr && task.needs_fp64() && ops().device_has_fp64(device) == 0) {
      batch.stage(task.size, kNoFp64);
      device = nullptr;
    }
    const bool in_output =
        task.pattern == Pattern::allreduce && device == nullptr && task.output.device == nullptr;
    sum = in_output ? task.output : own_sum.get(batch, device, task.size);
  }
  run_on_node(batch, {.pattern = Pattern::reduce,
                      .size = task.size,
                      .input = task.input,
                      .output = sum,
                      .reduction = task.reduction});
  if (leads) reduce_among_leaders(batch, task, sum);

  if (task.pattern == Pattern::reduce && node_of_[task.root] != own_node()) return;
  Range wanted{0, task.output.data != nullptr ? task.size : 0};
  if (task.pattern == Pattern::reduce_scatter) wanted = task.block(rank_);
  run_on_node(batch, {.pattern = Pattern::spread,
                      .size = task.size,
                      .input = sum,
                      .output = task.output,
                      .wanted = wanted});
}

// Nodes beyond a power of two hand their part to one within it, and get the result from there.
void Network::reduce_among_leaders(Batch& batch, const Task& task, Buffer sum) {
  Messages messages(comm_, batch);
  const int node = own_node();
  const int core = static_cast<int>(std::bit_floor(leaders_.size()));
  const Range whole{0, task.size};
  if (node >= core) {
    messages.send(leaders_[node - core], sum, task.size);
    messages.wait();
    messages.receive(leaders_[node - core], sum, task.size);
    return messages.wait();
  }

  Workspace room;
  const Buffer incoming = room.get(batch, sum.device, task.size);
  const Butterfly butterfly{batch, messages, task.reduction, leaders_, node, sum, incoming};
  const int extra = node + core;
  if (extra < nodes()) {
    messages.receive(leaders_[extra], incoming, task.size);
    messages.wait();
    butterfly.add(extra, whole);
  }
  if (task.size <= kEagerLimit)
    butterfly.by_doubling(whole, core / 2);
  else
    butterfly.by_halving(whole, core / 2);
  if (extra < nodes()) messages.send(leaders_[extra], sum, task.size);
  messages.wait();
  batch.wait();
}

// Down a pipelined binary tree of one rank a node, the root or a leader, then within each node.
void Network::broadcast(Batch& batch, const Task& task) {
  const int root_node = node_of_[task.root];
  const auto speaker = [&](int place) {
    return place == 0 ? task.root : leaders_[(root_node + place) % nodes()];
  };
  const int place = (own_node() - root_node + nodes()) % nodes();
  const bool speaks = rank_ == speaker(place);
  if (speaks) {
    Messages from_parent(comm_, batch);
    Messages to_children(comm_, batch);
    for (size_t at = 0; at < task.size; at += kBroadcastChunk) {
      const size_t size = std::min(kBroadcastChunk, task.size - at);
      if (place != 0) from_parent.receive(speaker((place - 1) / 2), task.output + at, size);
      from_parent.wait();
      for (int child = 2 * place + 1; child < std::min(2 * place + 3, nodes()); child++)
        to_children.send(speaker(child), task.output + at, size);
    }
    to_children.wait();
  }
  Task within = task;
  within.input = speaks ? task.output : Buffer{};
  within.root = place == 0 ? index_on_node(task.root) : 0;
  run_on_node(batch, within);
}

// Small blocks go by MPI's own logarithmic algorithms, each with a byte that says whether it is
// good.
void Network::exchange_eagerly(Batch& batch, const Task& task) {
  const size_t blocks = task.pattern == Pattern::alltoall ? ranks() : 1;
  const size_t marked = task.size + 1;
  std::vector<char> sent(blocks * marked);
  std::vector<char> got(ranks() * marked);
  batch.copy({sent.data()}, task.input, blocks * task.size);
  batch.wait();
  for (size_t block = blocks; block-- > 0;) {
    std::memmove(&sent[block * marked], &sent[block * task.size], task.size);
    sent[block * marked + task.size] = batch.error() ? 0 : 1;
  }

  auto& exchange = task.pattern == Pattern::alltoall ? PMPI_Alltoall : PMPI_Allgather;
  const int count = static_cast<int>(marked);
  if (exchange(sent.data(), count, MPI_BYTE, got.data(), count, MPI_BYTE, comm_) != MPI_SUCCESS)
    batch.check<void>(fail(FI_EIO, "the exchange between nodes failed"));

  for (int peer = 0; peer < ranks(); peer++) {
    if (got[peer * marked + task.size] == 0) batch.adopt(remote_failure(peer));
    std::memmove(&got[peer * task.size], &got[peer * marked], task.size);
  }
  batch.copy(task.output, {got.data()}, ranks() * task.size);
  batch.wait();
}

// Round a ring. With a node's ranks side by side, each block enters each node once.
void Network::allgather(Batch& batch, const Task& task) {
  const auto block = [&](int behind) {
    return task.output + (rank_ - behind + ranks()) % ranks() * task.size;
  };
  batch.copy(block(0), task.input, task.size);
  Messages messages(comm_, batch);
  for (int turn = 0; turn < ranks() - 1; turn++)
    messages.exchange((rank_ + 1) % ranks(), block(turn), task.size,
                      (rank_ + ranks() - 1) % ranks(), block(turn + 1), task.size);
}

void Network::alltoall(Batch& batch, const Task& task) {
  Workspace copy;
  Buffer input = task.input;
  if (task.in_place()) {
    input = copy.get(batch, input.device, ranks() * task.size);
    batch.copy(input, task.input, ranks() * task.size);
  } else {
    batch.copy(task.output + rank_ * task.size, input + rank_ * task.size, task.size);
  }
  Messages messages(comm_, batch);
  for (int turn = 1; turn < ranks(); turn++) {
    const int from = (rank_ + ranks() - turn) % ranks();
    const int to = (rank_ + turn) % ranks();
    messages.receive(from, task.output + from * task.size, task.size);
    messages.send(to, input + to * task.size, task.size);
    if (turn % kAlltoallWindow == 0) messages.wait();
  }
  messages.wait();
}

}  // namespace xe::glue::collective
