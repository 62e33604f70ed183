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

// MPI_Type_set_name. A type of two bytes that is named after a function of xe_mpi_glue.h
// becomes that function's type. This serves mpi4py and Fortran, which cannot call them.
int name_type(MPI_Datatype type, const char* name);

// Before MPI ends.
void free_half_types();

}  // namespace xe::glue
