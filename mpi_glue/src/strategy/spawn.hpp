// Spawned processes inherit the launcher's environment, not their parent's. So the parent has them
// started through xe-run, in the way that it was started itself.
#pragma once

#include "runtime/errors.hpp"

namespace xe::glue {

// The arguments of MPI_Comm_spawn_multiple that matter only at the root.
struct Programs {
  int count;
  const char* const* commands;
  char*** arguments;
  const int* processes;
  const MPI_Info* infos;
};

int spawn(const Site& site, const Programs& programs, int root, MPI_Comm comm, MPI_Comm* made,
          int* errors);

}  // namespace xe::glue
