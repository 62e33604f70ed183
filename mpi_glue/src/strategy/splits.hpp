// Gives back the splits by node and by hardware that MPIR_CVAR_NOLOCAL takes away.
#pragma once

#include "runtime/library.hpp"

namespace xe::glue {

int split_by_type(MPI_Comm comm, int kind, int key, MPI_Info info, MPI_Comm* part);

}  // namespace xe::glue
