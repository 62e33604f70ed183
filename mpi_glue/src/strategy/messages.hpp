// Plans for point-to-point calls.
#pragma once

#include "request/tracker.hpp"
#include "runtime/nodes.hpp"
#include "runtime/settings.hpp"
#include "strategy/arguments.hpp"

namespace xe::glue {

// Whether earlier calls have shown that MPI can take a message of this type in any kind of memory,
// and have left nothing to poll.
inline bool passes_unplanned(MPI_Datatype type) {
  return known_plain_shape(type) != nullptr && direct_path_confirmed() && !any_detached();
}

// False for the commonest message, to or from another rank, for which a plan would change nothing.
inline bool needs_plan(MPI_Datatype type, int peer, MPI_Comm comm) {
  return peer < 0 || !passes_unplanned(type) || may_be_own_rank(peer, comm);
}

void send(Call& call, const Buffer& buffer, int peer, int tag, MPI_Comm comm);
void send_buffered(Call& call, const Buffer& buffer, int& peer, int tag, MPI_Comm comm);
void receive(Call& call, const Buffer& buffer, int peer, int tag, MPI_Comm comm);
int receive_blocking(const Site& site, const Buffer& buffer, int peer, int tag, MPI_Comm comm,
                     MPI_Status*& status, LibraryStep library);
void receive_matched(Call& call, const Buffer& buffer, const MPI_Message* message);

// One half of a call that sends and receives.
struct Addressed {
  Buffer buffer;
  int peer;
  int tag;
};

void send_and_receive(Call& call, const Addressed& out, const Addressed& in, MPI_Comm comm);
void send_and_replace(Call& call, const Addressed& out, int source, int tag, MPI_Comm comm);

// MPI fills an attached buffer with the CPU, so a host one stands in for device memory.
void attach_buffer(Call& call, Address buffer, MPI_Count size);
// Waits for the buffered sends that the glue holds. A null communicator stands for all.
void detach_buffer(Call& call, void* buffer, MPI_Comm comm);

// Waits for the sends on `comm` that the glue holds.
void finish_detached(Call& call, MPI_Comm comm);

}  // namespace xe::glue
