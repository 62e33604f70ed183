// The steps of reductions and scans.
//
// The order of the operations depends only on the topology and the size, and each element of a
// large result is computed by one rank alone. So results are reproducible, and equal on all ranks.
#pragma once

#include "algorithm/shares.hpp"

namespace xe::glue::algorithm {

// All ranks choose the same.
enum class Method {
  // For data on the host. In a node, each rank reduces all that it wants. Between nodes, one rank
  // of each takes part in recursive doubling.
  small,
  // In a node, each rank reduces a share. Between nodes, the owners of each share take part in
  // recursive halving and doubling. Then the ranks of each node gather the shares.
  large,
  // As `large`, except that the ranks of a single node each reduce all that they want.
  one_step,
};

// The input and the output lie in the same kind of memory, where this rank computes. They are the
// same buffer or do not overlap, and are the same only if the rank wants the whole result.
struct Reduction {
  Span input;
  Span output;
  Wanted wanted;
  bool scatters;  // No two ranks want the same bytes, and none wants all.
  Method method;
  bool tries_direct;
};

void reduce(Schedule& schedule, const Topology& topology, const Reduction& reduction);

enum class Prefix { inclusive, exclusive };

// Rank 0 of an exclusive scan has no output.
void scan(Schedule& schedule, const Topology& topology, const Span& input, const Span& output,
          Prefix prefix);

}  // namespace xe::glue::algorithm
