// Waiting without holding up MPI.
#pragma once

#include <sched.h>

#include "runtime/errors.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {

// One turn of MPI's progress. Every loop that waits for a peer or a device calls this.
void progress();

// Repeats a call of the provider's for as long as a descriptor is on its way.
template <class Call>
Status when_descriptor_arrives(Call call) {
  int code = 0;
  while ((code = call()) == -FI_EAGAIN) {
    progress();
    sched_yield();
  }
  return checked(code);
}

// A request that MPI knows and never completes, and its end.
MPI_Request idle_request();
void free_idle_request(MPI_Request& request);

}  // namespace xe::glue
