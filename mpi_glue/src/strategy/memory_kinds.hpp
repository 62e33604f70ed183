// The info keys by which a program asks for device memory, and asks whether it may use any.
#pragma once

#include "data/span.hpp"
#include "runtime/errors.hpp"
#include "runtime/function_ref.hpp"

namespace xe::glue {

// The GPU that the key xe_device names, or the first. It throws if there is none.
Device* chosen_device(MPI_Info info);

int allocate_memory(MPI_Aint size, MPI_Info info, void* address);
int free_memory(void* address);

// Adds Level Zero's kinds to the mpi_memory_alloc_kinds of the info that `library` makes.
int report_memory_kinds(const Site& site, const MPI_Info* info, LibraryStep library);

}  // namespace xe::glue
