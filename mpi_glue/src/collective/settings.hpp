// The environment's say in how collectives run.
#pragma once

#include "common/error.hpp"

namespace xe::glue::collective {

enum class Algorithm { automatic, one_step, two_step, mpi };

struct Settings {
  Algorithm algorithm = Algorithm::automatic;
  bool host_route = false;

  bool operator==(const Settings&) const = default;
};

Result<Settings> read_settings();

}  // namespace xe::glue::collective
