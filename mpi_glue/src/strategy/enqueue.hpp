// MPICH's enqueue calls, on a communicator whose stream is a Level Zero command list. They run on
// the engine, so the program's thread level does not matter. On any other they are MPICH's.
#pragma once

#include "strategy/arguments.hpp"

namespace xe::glue {

#if XE_STREAMS

// `form` says where the status or the request goes.
int enqueue_send(const Site& site, Form form, const Buffer& buffer, int peer, int tag,
                 MPI_Comm comm, LibraryStep library);
int enqueue_receive(const Site& site, Form form, const Buffer& buffer, int peer, int tag,
                    MPI_Comm comm, LibraryStep library);
int enqueue_allreduce(const Site& site, const Reduced& arguments, MPI_Comm comm,
                      LibraryStep library);
int enqueue_waits(const Site& site, int count, MPI_Request* requests, MPI_Status* statuses,
                  LibraryStep library);

#endif

}  // namespace xe::glue
