// The XE_MPI_GLUE_* variables, which the glue and xe-doctor both read.
#pragma once

#include <string>
#include <vector>

#include "common/error.hpp"

namespace xe::glue {

enum class Algorithm { automatic, one_step, two_step, mpi };

struct CollectiveSettings {
  Algorithm algorithm = Algorithm::automatic;
  bool host_route = false;

  bool operator==(const CollectiveSettings&) const = default;
};

Result<CollectiveSettings> read_collective_settings();

// Returns a warning for each variable with that prefix which the glue does not read.
std::vector<std::string> unknown_glue_variables();

}  // namespace xe::glue
