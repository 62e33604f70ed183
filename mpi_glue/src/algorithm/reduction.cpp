#include "algorithm/reduction.hpp"

#include <array>
#include <bit>
#include <boost/container/static_vector.hpp>

namespace xe::glue::algorithm {
namespace {

// Bounds the scratch for each peer's operand.
constexpr size_t kSegment = 4 * kMiB;

// Ranges are cut between elements, and between cache lines.
size_t unit_of(const Schedule& schedule) {
  return std::lcm(size_of(schedule.reduction.type), kCacheLine);
}

// Each rank of the node combines its own range of all their inputs, in the order of the ranks.
void combine_in_node(Schedule& schedule, const Topology& topology, const Span& input,
                     Wanted range_of, const Span& result) {
  const std::span<const int> ranks = topology.local_ranks();
  const Range own = range_of(topology.rank);
  size_t longest = 0;
  for (const int rank : ranks) longest = std::max(longest, range_of(rank).size);
  const size_t segment = longest <= kSegment ? longest : round_up(kSegment, unit_of(schedule));
  const size_t slot = std::min(own.size, segment);
  const Span incoming = schedule.scratch(input.device, (ranks.size() - 1) * slot);
  for (size_t at = 0; at < longest; at += segment) {
    const Range piece = own.part(at, segment);
    boost::container::static_vector<Span, kernels::kMaxInputs> operands(ranks.size());
    operands[topology.index()] = input.part(piece);
    for (size_t turn = 1; turn < ranks.size(); ++turn) {
      const size_t index = (topology.index() + turn) % ranks.size();
      operands[index] = incoming.part({(turn - 1) * slot, piece.size});
      schedule.send(ranks[index], input.part(range_of(ranks[index]).part(at, segment)));
      schedule.receive(ranks[index], operands[index]);
    }
    schedule.fence();
    schedule.reduce({operands.data(), operands.size()}, result.part(piece.within(own)));
    schedule.fence();
  }
}

// An allreduce of one share among its owners, one on each node.
class Butterfly {
 public:
  Butterfly(Schedule& schedule, const Shares& shares, int share, const Span& sum)
      : schedule_(schedule),
        shares_(shares),
        share_(share),
        node_(shares.topology.node()),
        sum_(sum) {}

  // Nodes beyond a power of two hand their part to one within it, and get the result from there.
  void add_steps(Method method) {
    const int nodes = shares_.topology.node_count();
    const int core = static_cast<int>(std::bit_floor(unsigned(nodes)));
    if (node_ >= core) {
      exchange(node_ - core, sum_, {});
      return exchange(node_ - core, {}, sum_);
    }
    incoming_ = schedule_.scratch(sum_.device, sum_.size);
    const int extra = node_ + core;
    if (extra < nodes) combine(extra, {}, sum_.range());
    if (method == Method::small) {
      for (int distance = core / 2; distance > 0; distance /= 2) {
        combine(node_ ^ distance, sum_.range(), sum_.range());
      }
    } else {
      halve(sum_.range(), core / 2);
    }
    if (extra < nodes) exchange(extra, sum_, {});
  }

 private:
  void exchange(int node, const Span& sent, const Span& received) {
    schedule_.send(shares_.owner(node, share_), sent);
    schedule_.receive(shares_.owner(node, share_), received);
    schedule_.fence();
  }

  // The lower node's operand comes first, wherever the operation is done.
  void combine(int node, const Range& given, const Range& kept) {
    std::array operands{sum_.part(kept), incoming_.part({0, kept.size})};
    exchange(node, sum_.part(given), operands[1]);
    if (node < node_) std::swap(operands[0], operands[1]);
    schedule_.reduce(operands, sum_.part(kept));
    schedule_.fence();
  }

  // A reduce-scatter on the way down, and an allgather on the way back.
  void halve(const Range& range, int distance) {
    if (distance == 0) return;
    const int node = node_ ^ distance;
    Range kept = parts_of(range, shares_.unit, 0, 1, 2);
    Range given = parts_of(range, shares_.unit, 1, 2, 2);
    if (node < node_) std::swap(kept, given);
    combine(node, given, kept);
    halve(kept, distance / 2);
    exchange(node, sum_.part(kept), sum_.part(given));
  }

  Schedule& schedule_;
  const Shares& shares_;
  int share_;
  int node_;
  Span sum_;
  Span incoming_;
};

}  // namespace

void reduce(Schedule& schedule, const Topology& topology, const Reduction& reduction) {
  const auto& [input, output, wanted, scatters, method, tries_direct] = reduction;
  const bool one_node = topology.node_count() == 1;
  const auto directly_or = [&](const step::DirectReduce& direct, auto&& by_messages) {
    const bool worth_trying = reduction.tries_direct && reduction.method == Method::large &&
                              topology.local_ranks().size() > 1;
    worth_trying ? schedule.try_direct(direct, by_messages) : by_messages();
  };
  const Range own_wanted = wanted(topology.rank);
  if (one_node && (scatters || method != Method::large)) {
    return directly_or({input, own_wanted, output, {}}, [&] {
      combine_in_node(schedule, topology, reduction.input, reduction.wanted, reduction.output);
    });
  }

  const Shares shares{topology, input.size, unit_of(schedule),
                      method == Method::small ? 1 : topology.widest};
  const Range own = shares.owned_by(topology.rank);
  const bool in_output = own.overlap(own_wanted).size == own.size;
  const Span sum =
      in_output ? output.part(own.within(own_wanted)) : schedule.scratch(input.device, own.size);
  const auto scatter = [&] {
    const auto owned = [&](int rank) { return shares.owned_by(rank); };
    combine_in_node(schedule, topology, reduction.input, owned, sum);
  };
  const auto gather = [&] {
    gather_shares(schedule, shares, sum, reduction.wanted, reduction.output);
  };
  if (one_node) {
    // The kernel that reduces a share also hands it out, so the call costs one launch.
    return directly_or({input, own, in_output ? sum : Span(), output}, [&] {
      scatter();
      gather();
    });
  }
  directly_or({input, own, sum, {}}, scatter);
  for (int share = 0; share < shares.count; ++share) {
    if (shares.owner(topology.node(), share) != topology.rank) continue;
    Butterfly(schedule, shares, share, sum.part(shares.range(share).within(own))).add_steps(method);
  }
  gather();
}

// After the round of distance d, `sum` covers the 2d ranks up to this one.
void scan(Schedule& schedule, const Topology& topology, const Span& input, const Span& output,
          Prefix prefix) {
  const int rank = topology.rank;
  const bool exclusive = prefix == Prefix::exclusive;
  const Span incoming = schedule.scratch(input.device, rank > 0 ? input.size : 0);
  const Span own_sum = exclusive ? schedule.scratch(input.device, incoming.size) : output;
  Span sum = input;
  for (int distance = 1; distance < topology.size(); distance *= 2) {
    if (rank + distance < topology.size()) schedule.send(rank + distance, sum);
    if (rank < distance) continue;
    schedule.receive(rank - distance, incoming);
    schedule.fence();
    if (!exclusive || rank + 2 * distance < topology.size()) {
      schedule.reduce(std::array{incoming, std::exchange(sum, own_sum)}, own_sum);
      // In place, the input must have been read before the output is written.
      schedule.fence();
    }
    if (!exclusive) continue;
    const std::array operands{incoming, output};
    schedule.reduce(std::span(operands).first(distance == 1 ? 1 : 2), output);
    schedule.fence();
  }
  if (!exclusive && rank == 0) schedule.copy(output, input);
}

}  // namespace xe::glue::algorithm
