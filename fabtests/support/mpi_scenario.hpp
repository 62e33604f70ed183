// What the MPI programs among the scenario programs add to the harness in scenario.hpp.
#pragma once

#include <mpi.h>

#include <string>

#include "fabtests/support/scenario.hpp"

namespace test {

inline int rank_in(MPI_Comm comm = MPI_COMM_WORLD) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

inline int ranks_in(MPI_Comm comm = MPI_COMM_WORLD) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

inline int class_of(int code) {
  int error_class = 0;
  MPI_Error_class(code, &error_class);
  return error_class;
}

inline std::string text_of(int code) {
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return text.substr(0, length);
}

// Runs the body between MPI_Init_thread and MPI_Finalize. A failure in it ends the whole job, since
// the other ranks would wait for this one for ever.
template <class Body>
void run_as_rank(int thread_level, const Body& body) {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, thread_level, &provided);
  on_failure = [] {
    std::fprintf(stderr, "rank %d ends the job\n", rank_in());
    MPI_Abort(MPI_COMM_WORLD, 1);
  };
  EXPECT(provided >= thread_level);
  fail_on_exception(body);
  on_failure = nullptr;
  EXPECT(MPI_Finalize() == MPI_SUCCESS);
}

}  // namespace test
