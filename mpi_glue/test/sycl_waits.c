/* Linked into the enqueue_sycl example with --wrap, to count the host's waits during its loop.
 *
 * The other ranks enqueue nothing until rank 0 has enqueued everything. So rank 0's first allreduce
 * cannot end during its loop, and a wait of any kind for what follows would hang. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>

#include "xe_sim.h"

int __real_MPIX_Allreduce_enqueue(const void* in, void* out, int count, MPI_Datatype type,
                                  MPI_Op op, MPI_Comm comm);
int __real_xe_mpi_stream_synchronize(MPI_Comm comm);
int __real_MPI_Finalize(void);

static const struct xe_sim_control* driver;

static int is_first_rank(void) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank == 0;
}

static void print_counts(const char* when) {
  static const char* const waits[] = {"zeCommandListHostSynchronize", "zeCommandQueueSynchronize",
                                      "zeEventHostSynchronize", "zeFenceHostSynchronize"};
  printf("%s: kernels=%" PRIu64, when, driver->calls("zeCommandListAppendLaunchKernel"));
  for (size_t i = 0; i < sizeof waits / sizeof *waits; ++i) {
    printf(" %s=%" PRIu64, waits[i], driver->calls(waits[i]));
  }
  puts("");
}

int __wrap_MPIX_Allreduce_enqueue(const void* in, void* out, int count, MPI_Datatype type,
                                  MPI_Op op, MPI_Comm comm) {
  if (driver == NULL) {
    driver = dlsym(RTLD_DEFAULT, XE_SIM_CONTROL);
    driver->reset();
    if (!is_first_rank()) MPI_Barrier(MPI_COMM_WORLD);
  }
  return __real_MPIX_Allreduce_enqueue(in, out, count, type, op, comm);
}

int __wrap_xe_mpi_stream_synchronize(MPI_Comm comm) {
  if (is_first_rank()) {
    print_counts("in the loop");
    MPI_Barrier(MPI_COMM_WORLD);
  }
  return __real_xe_mpi_stream_synchronize(comm);
}

int __wrap_MPI_Finalize(void) {
  if (is_first_rank()) print_counts("at the end");
  return __real_MPI_Finalize();
}
