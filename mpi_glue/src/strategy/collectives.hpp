// Plans for the collectives that MPI runs. Each rank plans alone, whatever memory the others use.
#pragma once

#include "strategy/arguments.hpp"

namespace xe::glue {

void broadcast(Call& call, const Blocks& buffer, int root, MPI_Comm comm);
void gather(Call& call, const Blocks& out, const Blocks& in, int root, MPI_Comm comm);
void scatter(Call& call, const Blocks& out, const Blocks& in, int root, MPI_Comm comm);
void allgather(Call& call, const Blocks& out, const Blocks& in, MPI_Comm comm);
void alltoall(Call& call, const Blocks& out, const Blocks& in, MPI_Comm comm);

void neighbour_allgather(Call& call, const Blocks& out, const Blocks& in, MPI_Comm comm);
void neighbour_alltoall(Call& call, const Blocks& out, const Blocks& in, MPI_Comm comm);

void reduce(Call& call, const Blocks& out, const Blocks& in, int root, MPI_Comm comm);
// Also the inclusive scan.
void allreduce(Call& call, const Blocks& out, const Blocks& in);
void exscan(Call& call, const Blocks& out, const Blocks& in, MPI_Comm comm);
void reduce_scatter(Call& call, const Blocks& out, const Blocks& in, MPI_Comm comm);

}  // namespace xe::glue
