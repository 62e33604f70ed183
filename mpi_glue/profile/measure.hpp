// What the wrappers of libxe_mpi_profile do. xe-run preloads it before the glue, and only for a
// profile or a trace, so that neither costs anything otherwise.
#pragma once

#include "runtime/function_ref.hpp"
#include "runtime/library.hpp"

namespace xe::profile {

// A call's buffer. Its datatype is looked at only if it has elements.
struct Payload {
  const void* address = nullptr;
  MPI_Count count = 0;
  MPI_Datatype type = MPI_DATATYPE_NULL;
};

inline Payload unless_in_place(const Payload& usual, const Payload& other) {
  return usual.address != MPI_IN_PLACE ? usual : other;
}

// The root's group of an intercommunicator need not give valid arguments.
inline Payload with_root(int root, const Payload& payload) {
  return root != MPI_ROOT && root != MPI_PROC_NULL ? payload : Payload();
}

// The definition of a function that this library's hides.
void* next_symbol(const char* name);

int measure(const char* call, const Payload& payload, glue::FunctionRef<int()> next);

}  // namespace xe::profile
