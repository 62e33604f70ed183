// Plans for point-to-point calls.
#pragma once

#include "strategy/arguments.hpp"

namespace xe::glue {

void send(Call& call, const Buffer& buffer, int peer, int tag, MPI_Comm comm);
void send_buffered(Call& call, const Buffer& buffer, int& peer, int tag, MPI_Comm comm);
void receive(Call& call, const Buffer& buffer, int peer, int tag, MPI_Comm comm);
void receive_matched(Call& call, const Buffer& buffer, const MPI_Message* message);

struct Message {
  Buffer buffer;
  int peer;
  int tag;
};

void send_and_receive(Call& call, const Message& out, const Message& in, MPI_Comm comm);
void send_and_replace(Call& call, const Message& out, int source, int tag, MPI_Comm comm);

// MPI fills an attached buffer with the CPU, so a host one stands in for device memory.
void attach_buffer(Call& call, Address buffer, MPI_Count size);
// A null communicator stands for all.
void detach_buffer(Call& call, void* buffer, MPI_Comm comm);

// Waits for the sends on `comm` that the glue holds.
void finish_detached(Call& call, MPI_Comm comm);

}  // namespace xe::glue
