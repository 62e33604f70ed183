// The environment's say in how collectives run.
#pragma once

#include "common/error.hpp"

namespace xe::glue {

enum class Algorithm { automatic, one_step, two_step, mpi };

struct CollectiveSettings {
  Algorithm algorithm = Algorithm::automatic;
  bool host_route = false;

  bool operator==(const CollectiveSettings&) const = default;
};

Result<CollectiveSettings> read_collective_settings();

}  // namespace xe::glue
