// Plans for partitioned communication. MPICH copies partitions with the CPU, so the engine carries
// them on every communicator that has a GPU anywhere.
#pragma once

#include "strategy/arguments.hpp"

namespace xe::glue {

// `partition` describes the first one.
void send_partitions(Call& call, const Buffer& partition, int partitions, int peer, int tag,
                     MPI_Comm comm);
void receive_partitions(Call& call, const Buffer& partition, int partitions, int peer, int tag,
                        MPI_Comm comm);

int mark_ready(const Site& site, MPI_Request request, int low, int high, LibraryStep library);
int mark_list_ready(const Site& site, MPI_Request request, int length, const int* partitions,
                    LibraryStep library);
int test_arrival(const Site& site, MPI_Request request, int partition, int* flag,
                 LibraryStep library);

}  // namespace xe::glue
