// MPI's calls on requests, over any mix of its own requests and the glue's.
#pragma once

#include "runtime/library.hpp"

namespace xe::glue {

// `look` is MPI_Request_get_status: it leaves the requests as they are. `wait` takes no flag.
enum class Mode { wait, test, look };

int complete_one(Mode mode, MPI_Request* request, int* flag, MPI_Status* status);
int complete_all(Mode mode, int count, const MPI_Request* requests, int* flag,
                 MPI_Status* statuses);
int complete_any(Mode mode, int count, const MPI_Request* requests, int* index, int* flag,
                 MPI_Status* status);
int complete_some(Mode mode, int count, const MPI_Request* requests, int* done, int* indices,
                  MPI_Status* statuses);

int start(MPI_Request* request);
int start_all(int count, MPI_Request* requests);
int cancel(MPI_Request* request);
int free_request(MPI_Request* request);
int is_complete(MPI_Request request);

}  // namespace xe::glue
