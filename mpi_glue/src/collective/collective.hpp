// Blocking collectives that keep device data on the device and node-local host data in shared
// memory; see docs/collectives.md.
//
// Every rank calls these with the application's own arguments, whatever its kinds of memory and
// datatypes, MPI_IN_PLACE included. Either all ranks of the communicator decline, having touched no
// buffer, or none does. Intercommunicators, and operations without a kernel, are declined.
#pragma once

#include <mpi.h>

#include <optional>

namespace xe::glue::collective {

// Nothing if declined. Otherwise the call's result; an error handler has seen any error.
using Outcome = std::optional<int>;

Outcome allreduce(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm);
Outcome reduce(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op,
               int root, MPI_Comm comm);
Outcome reduce_scatter(const void* send, void* receive, const int* counts, MPI_Datatype type,
                       MPI_Op op, MPI_Comm comm);
Outcome reduce_scatter(const void* send, void* receive, const MPI_Count* counts, MPI_Datatype type,
                       MPI_Op op, MPI_Comm comm);
Outcome reduce_scatter_block(const void* send, void* receive, MPI_Count count, MPI_Datatype type,
                             MPI_Op op, MPI_Comm comm);
Outcome allgather(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive,
                  MPI_Count receive_count, MPI_Datatype receive_type, MPI_Comm comm);
Outcome bcast(void* buffer, MPI_Count count, MPI_Datatype type, int root, MPI_Comm comm);
Outcome alltoall(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive,
                 MPI_Count receive_count, MPI_Datatype receive_type, MPI_Comm comm);

}  // namespace xe::glue::collective
