// Waiting without holding up MPI.
#pragma once

#include <rdma/fi_ext_xe_verbs.h>

#include "runtime/errors.hpp"

namespace xe::glue {

// One turn of MPI's progress. Every loop that waits for a peer or a device calls this.
void progress();

// Waits for a copy or kernel; null is one that is done.
Status wait_work(fi_xe_verbs_work* work);

// A request that MPI knows and never completes, and its end.
MPI_Request idle_request();
void free_idle_request(MPI_Request& request);

}  // namespace xe::glue
