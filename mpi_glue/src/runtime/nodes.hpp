// Which ranks truly share a node. Under MPIR_CVAR_NOLOCAL, MPI believes that none do.
#pragma once

#include <mpi.h>

#include <vector>

#include "base/error.hpp"

namespace xe::glue {

struct Nodes {
  int count = 0;
  std::vector<int> of_rank;  // Nodes are numbered from 0 in the order of their lowest ranks.
};

// Collective the first time for each intracommunicator, which then owns the answer.
Result<const Nodes*> nodes_of(MPI_Comm comm);

}  // namespace xe::glue
