// Failures inside the glue, and how they become MPI errors.
#pragma once

#include <mpi.h>

#include "base/error.hpp"

namespace xe::glue {

// A PMPI call's return value as a Status. MPI has run the error handler already, so the code is
// kept, negated, and raise hands it back as it is.
inline Status mpi_status(int code) {
  if (code == MPI_SUCCESS) return {};
  return Failure(Error{-code, {}});
}

// An MPI error code whose string is "call: cause".
int error_code(const char* call, const Error& error);

// Runs the communicator's error handler with that code, and returns the code.
int raise(MPI_Comm comm, const char* call, const Error& error);

}  // namespace xe::glue
