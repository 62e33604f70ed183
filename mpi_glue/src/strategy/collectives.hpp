// Plans for the collectives that move data without computing.
#pragma once

#include "strategy/arguments.hpp"

namespace xe::glue {

void broadcast(Call& call, const Blocks& buffer, int root, MPI_Comm comm);
void gather(Call& call, const Blocks& send, const Blocks& receive, int root, MPI_Comm comm);
void scatter(Call& call, const Blocks& send, const Blocks& receive, int root, MPI_Comm comm);
void allgather(Call& call, const Blocks& send, const Blocks& receive, MPI_Comm comm);
void alltoall(Call& call, const Blocks& send, const Blocks& receive, MPI_Comm comm);

void neighbour_allgather(Call& call, const Blocks& send, const Blocks& receive, MPI_Comm comm);
void neighbour_alltoall(Call& call, const Blocks& send, const Blocks& receive, MPI_Comm comm);

}  // namespace xe::glue
