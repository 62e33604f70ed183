// The start and end of MPI, and new communicators.
#pragma once

#include "runtime/errors.hpp"
#include "runtime/function_ref.hpp"
#include "runtime/link_order.hpp"

namespace xe::glue {

int initialize_world(const Site& site, LibraryStep library);
int finalize_world(LibraryStep library);
int initialize_session(LibraryStep library);
int finalize_session(LibraryStep library);
int abort_ranks(LibraryStep library);

// Gives the communicator that `library` makes its team.
int create_comm(const Site& site, const MPI_Comm* made, LibraryStep library);

}  // namespace xe::glue
