// The algorithms' schedules, with no MPI and no network: what they send on a large machine, and
// what they compute on uneven ones.
#include <cstring>
#include <deque>
#include <map>
#include <random>

#include "algorithm/broadcast.hpp"
#include "algorithm/exchange.hpp"
#include "algorithm/reduction.hpp"

// This comes last, since its macro Test is a name in Boost.
#include <criterion/criterion.h>

namespace {

using namespace xe;
using namespace xe::glue;
using algorithm::Method;

constexpr kernels::Reduction kSum{kernels::Operation::sum, kernels::Type::u32};

// ---- Traffic on 1,024 nodes of 12 ranks, each of which has a NIC ----

constexpr int kNodes = 1024;
constexpr int kRanksPerNode = 12;
constexpr int kRanks = kNodes * kRanksPerNode;
constexpr int kLogNodes = 10;

// The schedules are never run, so it needs no memory.
Span nowhere(size_t size, uintptr_t number) { return {offset_by(nullptr, number << 48), size}; }

std::vector<Span> blocks_nowhere(size_t block, uintptr_t number) {
  std::vector<Span> blocks(kRanks);
  for (size_t i = 0; i < blocks.size(); ++i) {
    blocks[i] = nowhere(block * kRanks, number).part({i * block, block});
  }
  return blocks;
}

// The most that any rank's NIC does.
struct Traffic {
  size_t sent = 0;
  size_t received = 0;
  size_t least_received = SIZE_MAX;
  int steps = 0;  // Stretches between fences that use the network.
};

// Looks at every `stride`th node, and the last.
Traffic traffic_of(int stride, FunctionRef<void(Schedule&, const Topology&)> build) {
  std::vector<uint64_t> ids(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) ids[rank] = rank / kRanksPerNode;
  Topology topology(ids, 0);
  Traffic most;
  for (topology.rank = 0; topology.rank < kRanks; ++topology.rank) {
    if (topology.node() % stride != 0 && topology.node() != kNodes - 1) continue;
    Schedule schedule;
    schedule.reduction = kSum;
    build(schedule, topology);
    Traffic own;
    bool counted = false;
    for (const Step& step : schedule.steps) {
      if (std::holds_alternative<step::Fence>(step)) counted = false;
      const auto* message = std::get_if<Message>(&step);
      if (message == nullptr || topology.node_of[message->peer] == topology.node()) continue;
      (message->is_send ? own.sent : own.received) += message->data.size;
      if (!std::exchange(counted, true)) ++own.steps;
    }
    most = {std::max(most.sent, own.sent), std::max(most.received, own.received),
            std::min(most.least_received, own.received), std::max(most.steps, own.steps)};
  }
  return most;
}

Traffic allreduce_traffic(size_t size, Method method) {
  return traffic_of(1, [&](Schedule& schedule, const Topology& topology) {
    const auto all = [&](int) { return Range{0, size}; };
    algorithm::reduce(schedule, topology,
                      {nowhere(size, 1), nowhere(size, 2), all, false, method, true});
  });
}

// ---- Results ----

using Numbers = std::vector<uint32_t>;

Span span_over(Numbers& numbers) {
  return {offset_by(numbers.data(), 0), numbers.size() * sizeof(uint32_t)};
}

// Runs every rank's schedule in one thread. A message moves only once both ends have posted it, as
// a large one does, and the ranks take their turns in a random order.
class Machine {
 public:
  explicit Machine(std::mt19937& random) : random_(random), ids_(2 + random() % 20) {
    const uint32_t nodes = 1 + random() % 7;
    for (uint64_t& id : ids_) id = random() % nodes;
  }

  int size() const { return static_cast<int>(ids_.size()); }

  void run(FunctionRef<void(Schedule&, const Topology&)> build) {
    std::deque<Rank> ranks(size());
    for (int rank = 0; rank < size(); ++rank) {
      ranks[rank].schedule.reduction = kSum;
      build(ranks[rank].schedule, Topology(ids_, rank));
      cr_assert(ranks[rank].schedule.status.has_value());
    }
    std::vector<int> order(size());
    std::iota(order.begin(), order.end(), 0);
    for (bool moved = true; moved;) {
      moved = false;
      std::shuffle(order.begin(), order.end(), random_);
      for (const int rank : order) moved = advance(ranks, rank) || moved;
    }
    for (const Rank& rank : ranks) {
      cr_assert(rank.next == rank.schedule.steps.size() && rank.unfinished == 0, "a deadlock");
    }
  }

 private:
  struct Rank {
    Schedule schedule;
    size_t next = 0;
    int unfinished = 0;
  };

  void post(std::deque<Rank>& ranks, int rank, const Message& message) {
    const int from = message.is_send ? rank : message.peer;
    const int to = message.is_send ? message.peer : rank;
    auto& [sends, receives] = posted_[{from, to}];
    (message.is_send ? sends : receives).push_back(message.data);
    ++ranks[rank].unfinished;
    if (sends.empty() || receives.empty()) return;
    cr_assert_eq(sends.front().size, receives.front().size);
    std::memcpy(receives.front().address, sends.front().address, sends.front().size);
    sends.pop_front();
    receives.pop_front();
    --ranks[from].unfinished;
    --ranks[to].unfinished;
  }

  bool advance(std::deque<Rank>& ranks, int rank) {
    Rank& own = ranks[rank];
    const size_t first = own.next;
    for (; own.next < own.schedule.steps.size(); ++own.next) {
      const Step& step = own.schedule.steps[own.next];
      if (const auto* message = std::get_if<Message>(&step)) {
        post(ranks, rank, *message);
      } else if (const auto* copy = std::get_if<step::Copy>(&step)) {
        std::memmove(copy->to.address, copy->from.address, copy->from.size);
      } else if (const auto* sum = std::get_if<step::Reduce>(&step)) {
        kernels::reduce_on_host(kSum, {&own.schedule.operands[sum->first_operand], sum->operands},
                                sum->result.address, sum->result.size / sizeof(uint32_t));
      } else if (own.unfinished != 0) {
        break;
      }
    }
    return own.next != first;
  }

  std::mt19937& random_;
  std::vector<uint64_t> ids_;
  std::map<std::pair<int, int>, std::array<std::deque<Span>, 2>> posted_;
};

Numbers numbers_of(int rank, size_t count) {
  Numbers numbers(count);
  for (size_t i = 0; i < count; ++i) numbers[i] = (rank + 1) * 2654435761U + i * (rank + 7);
  return numbers;
}

Numbers sum_below(int ranks, size_t count) {
  Numbers sum(count);
  for (int rank = 0; rank < ranks; ++rank) {
    std::ranges::transform(sum, numbers_of(rank, count), sum.begin(), std::plus());
  }
  return sum;
}

std::vector<Numbers> inputs_of(int ranks, size_t count) {
  std::vector<Numbers> inputs(ranks);
  for (int rank = 0; rank < ranks; ++rank) inputs[rank] = numbers_of(rank, count);
  return inputs;
}

std::vector<Span> blocks_of(Numbers& numbers, int count) {
  const size_t block = span_over(numbers).size / count;
  std::vector<Span> blocks(count);
  for (int i = 0; i < count; ++i) blocks[i] = span_over(numbers).part({i * block, block});
  return blocks;
}

}  // namespace

Test(schedules, a_large_allreduce_shares_its_bytes_evenly_among_the_nics) {
  constexpr size_t kSize = 48 * kMiB;
  const Traffic traffic = allreduce_traffic(kSize, Method::large);
  // Each NIC carries its twelfth twice, less the part that stays on its node.
  constexpr size_t kOptimum = 2 * (kSize / kRanksPerNode) / kNodes * (kNodes - 1);
  cr_assert_eq(traffic.sent, kOptimum);
  cr_assert_eq(traffic.received, kOptimum);
  cr_assert_eq(traffic.least_received, kOptimum);
  cr_assert_eq(traffic.steps, 2 * kLogNodes);
}

Test(schedules, a_small_allreduce_takes_a_logarithmic_number_of_steps) {
  const Traffic traffic = allreduce_traffic(8, Method::small);
  cr_assert_eq(traffic.steps, kLogNodes);
  cr_assert_eq(traffic.sent, 8 * kLogNodes);
}

Test(schedules, a_large_broadcast_enters_each_node_once_through_every_nic) {
  constexpr size_t kSize = 48 * kMiB;
  const Traffic traffic = traffic_of(1, [&](Schedule& schedule, const Topology& topology) {
    algorithm::broadcast(schedule, topology, nowhere(kSize, 1), 5);
  });
  cr_assert_eq(traffic.received, kSize / kRanksPerNode);
  cr_assert_eq(traffic.sent, 2 * kSize / kRanksPerNode);
}

Test(schedules, a_large_allgather_enters_each_node_once_through_every_nic) {
  constexpr size_t kBlock = 64 * kKiB;
  const auto blocks = blocks_nowhere(kBlock, 1);
  const Traffic traffic = traffic_of(500, [&](Schedule& schedule, const Topology& topology) {
    algorithm::allgather(schedule, topology, blocks[topology.rank], blocks);
  });
  cr_assert_eq(traffic.sent, kBlock * (kNodes - 1));
  cr_assert_eq(traffic.received, traffic.sent);
  cr_assert_eq(traffic.least_received, traffic.sent);
}

Test(schedules, small_blocks_take_a_logarithmic_number_of_steps) {
  constexpr int kLogRanks = 14;
  const auto blocks = blocks_nowhere(8, 1);
  const auto others = blocks_nowhere(8, 2);
  const auto steps = [](FunctionRef<void(Schedule&, const Topology&)> build) {
    return traffic_of(500, build).steps;
  };
  cr_assert_eq(steps([&](Schedule& schedule, const Topology& topology) {
                 algorithm::allgather(schedule, topology, blocks[topology.rank], blocks);
               }),
               kLogRanks);
  cr_assert_eq(steps([&](Schedule& schedule, const Topology& topology) {
                 algorithm::all_to_all_by_forwarding(schedule, topology, blocks, others);
               }),
               kLogRanks);
  cr_assert_leq(steps([&](Schedule& schedule, const Topology& topology) {
                  algorithm::scan(schedule, topology, blocks[0], others[0],
                                  algorithm::Prefix::inclusive);
                }),
                kLogRanks);
}

Test(schedules, reductions_are_right_on_uneven_nodes) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int trial = 0; trial < 300; ++trial) {
    Machine machine(random);
    const int ranks = machine.size();
    const size_t block = 1 + random() % (trial % 2 == 0 ? 5 : 200);
    const size_t count = block * ranks;
    const auto method = static_cast<Method>(random() % 3);
    const int root = static_cast<int>(random() % ranks);
    const int pattern = trial % 3;  // An allreduce, a reduce or a reduce-scatter.
    const auto wanted = [&](int rank) {
      if (pattern == 2) return Range{rank * block * 4, block * 4};
      return pattern == 0 || rank == root ? Range{0, count * 4} : Range();
    };
    const bool in_place = pattern == 0 && random() % 2 == 0;
    std::vector<Numbers> inputs = inputs_of(ranks, count);
    std::vector<Numbers> separate(ranks);
    std::vector<Numbers>& outputs = in_place ? inputs : separate;
    machine.run([&](Schedule& schedule, const Topology& topology) {
      Numbers& output = outputs[topology.rank];
      output.resize(wanted(topology.rank).size / 4);
      algorithm::reduce(schedule, topology,
                        {span_over(inputs[topology.rank]), span_over(output), wanted, pattern == 2,
                         method, false});
    });
    const Numbers sum = sum_below(ranks, count);
    for (int rank = 0; rank < ranks; ++rank) {
      cr_assert(std::equal(outputs[rank].begin(), outputs[rank].end(),
                           sum.begin() + wanted(rank).offset / 4),
                "trial %d, rank %d", trial, rank);
    }
  }
}

Test(schedules, scans_and_broadcasts_are_right_on_uneven_nodes) {
  std::mt19937 random(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int trial = 0; trial < 60; ++trial) {
    Machine machine(random);
    const int ranks = machine.size();
    const size_t count = 1 + random() % (trial % 10 == 0 ? 900000 : 1000);
    const int root = static_cast<int>(random() % ranks);
    std::vector<Numbers> data = inputs_of(ranks, count);
    machine.run([&](Schedule& schedule, const Topology& topology) {
      algorithm::broadcast(schedule, topology, span_over(data[topology.rank]), root);
    });
    cr_assert(data == std::vector(ranks, numbers_of(root, count)), "trial %d", trial);

    const int exclusive = trial % 2;
    data = inputs_of(ranks, 9);
    machine.run([&](Schedule& schedule, const Topology& topology) {
      const Span both = span_over(data[topology.rank]);
      algorithm::scan(schedule, topology, both, topology.rank < exclusive ? Span() : both,
                      static_cast<algorithm::Prefix>(exclusive));
    });
    for (int rank = exclusive; rank < ranks; ++rank) {
      cr_assert(data[rank] == sum_below(rank + 1 - exclusive, 9), "trial %d", trial);
    }
  }
}

Test(schedules, blocks_reach_their_places_on_uneven_nodes) {
  std::mt19937 random(3);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int trial = 0; trial < 200; ++trial) {
    Machine machine(random);
    const int ranks = machine.size();
    const size_t block = trial % 2 == 0 ? 3 : 600;
    const int root = static_cast<int>(random() % ranks);
    const int pattern = trial % 5;
    std::vector<Numbers> inputs = inputs_of(ranks, block * ranks);
    std::vector<Numbers> outputs(ranks, Numbers(block * ranks));
    machine.run([&](Schedule& schedule, const Topology& topology) {
      const int rank = topology.rank;
      const auto sent = blocks_of(inputs[rank], ranks);
      const auto received = blocks_of(outputs[rank], ranks);
      if (pattern == 0) algorithm::gather_by_tree(schedule, topology, sent[root], received, root);
      if (pattern == 1) algorithm::scatter_by_tree(schedule, topology, sent, received[root], root);
      if (pattern == 2) algorithm::allgather(schedule, topology, sent[0], received);
      if (pattern == 3) algorithm::all_to_all_by_forwarding(schedule, topology, sent, received);
      if (pattern != 4) return;
      schedule.copy(received[rank], sent[rank]);
      algorithm::exchange_pairwise(schedule, topology, {sent, received, 0, false});
    });
    for (int to = 0; to < ranks; ++to) {
      for (int from = 0; from < ranks; ++from) {
        if ((pattern == 0 && to != root) || (pattern == 1 && from != root)) continue;
        const auto given = inputs[from].begin() + (pattern == 2 ? 0 : to) * block;
        cr_assert(std::equal(given, given + block, outputs[to].begin() + from * block),
                  "trial %d, from %d to %d", trial, from, to);
      }
    }
  }
}
