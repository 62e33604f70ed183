// Waiting without holding up MPI, or the glue's own nonblocking operations.
#pragma once

#include <mpi.h>
#include <rdma/fi_ext_xe_verbs.h>

#include "base/error.hpp"

namespace xe::glue {

// One turn of both. Every loop that waits for a peer or a device calls this.
void progress();

// Waits for a copy or kernel; null is one that is done.
Status wait_work(fi_xe_verbs_work* work);

}  // namespace xe::glue
