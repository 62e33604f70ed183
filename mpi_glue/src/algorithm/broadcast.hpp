// The steps of a broadcast.
#pragma once

#include "algorithm/shares.hpp"

namespace xe::glue::algorithm {

void broadcast(Schedule& schedule, const Topology& topology, const Span& data, int root);

}  // namespace xe::glue::algorithm
