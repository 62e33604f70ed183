// Gives back the shared windows that MPIR_CVAR_NOLOCAL takes away.
#pragma once

#include <optional>

#include "runtime/library.hpp"

namespace xe::glue {

// An ordinary window over one segment that every rank maps.
int allocate_shared_window(MPI_Aint size, MPI_Aint unit, MPI_Info info, MPI_Comm comm,
                           void* address, MPI_Win* win);
int window_attribute(MPI_Win win, int key, void* value, int* flag);

struct SharedPart {
  MPI_Aint size;
  MPI_Aint unit;
  void* address;
};
// Nothing where MPI is to answer.
std::optional<SharedPart> shared_part(MPI_Win win, int rank);

template <class Unit>
bool query_shared_window(MPI_Win win, int rank, MPI_Aint* size, Unit* unit, void* address) {
  const auto part = shared_part(win, rank);
  if (!part || size == nullptr || unit == nullptr || address == nullptr) return false;
  *size = part->size;
  *unit = part->unit;
  *static_cast<void**>(address) = part->address;
  return true;
}

}  // namespace xe::glue
