// Messages from a rank to itself, which MPICH would copy with the CPU.
//
// Neither end knows the other's kind of memory, so where there is a GPU every such message is sent
// empty. MPI matches it as usual, while its data waits in the communicator's mailbox, in the kind
// of memory that it came from, for whichever receive MPI chose.
#pragma once

#include "strategy/arguments.hpp"

namespace xe::glue {

bool is_self(int peer, MPI_Comm comm);
bool may_be_self(int source, MPI_Comm comm);

void send_to_self(Call& call, const Buffer& buffer, int tag, MPI_Comm comm);

// Fills `data` if the receive turns out to be from this rank. Plan this last.
void receive_from_self(Call& call, const Data& data, int tag, MPI_Comm comm);

// A whole blocking receive of a plain type from any source. It needs no plan, since MPI takes the
// buffer as it is and the mailbox matters only afterwards. `status` is the call's own parameter.
int receive_from_anyone(const Site& site, const Buffer& buffer, MPI_Comm comm, MPI_Status*& status,
                        LibraryStep library);

// Corrects the probed size. Any of the pointers may be null.
void probe(Call& call, int source, MPI_Comm comm, const int* flag, const MPI_Message* message);

// False if the message is another rank's.
bool receive_matched_from_self(Call& call, const Buffer& buffer, MPI_Message message);

}  // namespace xe::glue
