// Which kernel does an MPI operation on an MPI datatype.
#pragma once

#include <mpi.h>

#include <optional>

#include "kernels/kernels.hpp"

namespace xe::glue {

// Nothing unless both are predefined, the standard allows the pair, and a kernel covers it.
std::optional<kernels::Reduction> reduction_of(MPI_Op op, MPI_Datatype type);

}  // namespace xe::glue
