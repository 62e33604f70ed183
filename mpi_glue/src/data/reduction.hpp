// Which kernel does an MPI operation on an MPI datatype.
#pragma once

#include <mpi.h>

#include <optional>

#include "kernels/kernels.hpp"

namespace xe::glue {

// Nothing unless both are predefined, this MPI accepts the pair, and a kernel covers it. Kernels
// take elements in their packed form, so the padding of MPI_DOUBLE_INT and its like must go first.
// Any thread may call this. The answer for a named datatype is remembered.
std::optional<kernels::Reduction> reduction_of(MPI_Op op, MPI_Datatype type);

}  // namespace xe::glue
