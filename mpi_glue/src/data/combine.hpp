// Applies a predefined operation to packed elements of a predefined type. Failures are thrown.
#pragma once

#include "data/work.hpp"
#include "kernels/kernels.hpp"
#include "runtime/library.hpp"

namespace xe::glue {

bool can_compute(Device* device, kernels::Reduction reduction);

// Starts result = inputs[0] op inputs[1] op ..., without calling MPI. All lie where the result
// does: on a device that can compute it, or on the host.
void start_reduction(Work& work, kernels::Reduction reduction, std::span<const void* const> inputs,
                     const Span& result);

// in_out = in op in_out, and waits. On the host, MPI does what no kernel can.
void combine(MPI_Op op, MPI_Datatype element, const Span& in, const Span& in_out);

}  // namespace xe::glue
