/* SPDX-License-Identifier: BSD-2-Clause
 *
 * What libxe_mpi_glue adds to MPI; see xe_mpi_glue(7). Programs need none of it otherwise.
 */
#ifndef XE_MPI_GLUE_H
#define XE_MPI_GLUE_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The 16-bit floating types, for MPI_SUM, MPI_PROD, MPI_MIN and MPI_MAX on any kind of memory.
 * Call them after MPI is initialized, and do not free them. */
MPI_Datatype xe_mpi_float16(void);
MPI_Datatype xe_mpi_bfloat16(void);

#ifdef MPIX_STREAM_NULL
/* Waits for all that is in the Level Zero command list of a stream communicator. The first enqueued
 * call that has failed since the last time goes to the communicator's error handler. */
int xe_mpi_stream_synchronize(MPI_Comm comm);
#endif

#ifdef __cplusplus
}
#endif

#endif /* XE_MPI_GLUE_H */
