#include "runtime/progress.hpp"

namespace xe::glue {

MPI_Request idle_request() {
  MPI_Request request = MPI_REQUEST_NULL;
  require(PMPI_Grequest_start([](void*, MPI_Status*) { return MPI_SUCCESS; },
                              [](void*) { return MPI_SUCCESS; },
                              [](void*, int) { return MPI_SUCCESS; }, nullptr, &request));
  return request;
}

void free_idle_request(MPI_Request& request) {
  PMPI_Grequest_complete(request);
  PMPI_Request_free(&request);
}

void progress() {
#ifdef MPIX_STREAM_NULL
  PMPIX_Stream_progress(MPIX_STREAM_NULL);
#else
  // Unlike a probe, this needs no communicator, of which a session may have none.
  if (auto request = attempt(idle_request)) {
    int done = 0;
    PMPI_Request_get_status(*request, &done, MPI_STATUS_IGNORE);
    free_idle_request(*request);
  }
#endif
}

}  // namespace xe::glue
