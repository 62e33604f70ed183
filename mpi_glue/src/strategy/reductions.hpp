// Plans for the collectives that compute.
#pragma once

#include "algorithm/reduction.hpp"
#include "strategy/arguments.hpp"

namespace xe::glue {

using algorithm::Prefix;

void reduce(Call& call, const Reduced& arguments, int root, MPI_Comm comm);
void allreduce(Call& call, const Reduced& arguments, MPI_Comm comm);
void reduce_scatter(Call& call, const Reduced& arguments, MPI_Comm comm);
void scan(Call& call, const Reduced& arguments, Prefix prefix, MPI_Comm comm);

}  // namespace xe::glue
