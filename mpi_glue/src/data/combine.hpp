// Applies a predefined operation to packed elements of a predefined type. Failures are thrown.
#pragma once

#include <rdma/fi_ext_xe_verbs.h>

#include "runtime/library.hpp"

namespace xe::glue {

bool has_kernel(fi_xe_verbs_device* device, MPI_Op op, MPI_Datatype element);

// in_out = in op in_out. Both are on `device`, which has a kernel for it, or else on the host.
void combine(fi_xe_verbs_device* device, MPI_Op op, MPI_Datatype element, const void* in,
             void* in_out, size_t bytes);

}  // namespace xe::glue
