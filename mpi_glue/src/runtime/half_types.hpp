// The 16-bit floating datatypes: MPI's own where it has them, else the glue's.
#pragma once

#include "runtime/library.hpp"

namespace xe::glue {

bool is_float16(MPI_Datatype type);
bool is_bfloat16(MPI_Datatype type);
inline bool is_half(MPI_Datatype type) { return is_float16(type) || is_bfloat16(type); }

// Whether MPI takes the type for two bytes with no meaning.
bool is_supplied_half(MPI_Datatype type);

// The operation to give MPI for `op` on host data of `type`: `op` itself, unless MPI cannot do
// arithmetic on the type.
MPI_Op host_op(MPI_Op op, MPI_Datatype type);

// Before MPI ends.
void free_half_types();

}  // namespace xe::glue
