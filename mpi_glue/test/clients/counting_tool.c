/* A PMPI tool that counts calls. MPI_Comm_rank is one that the glue does not wrap. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

static int inits, ranks, reductions;

int MPI_Init(int* argc, char*** argv) {
  ++inits;
  return PMPI_Init(argc, argv);
}

int MPI_Comm_rank(MPI_Comm comm, int* rank) {
  ++ranks;
  return PMPI_Comm_rank(comm, rank);
}

int MPI_Allreduce(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                  MPI_Comm comm) {
  ++reductions;
#ifdef BY_RTLD_NEXT
  return ((__typeof__(&PMPI_Allreduce))dlsym(RTLD_NEXT, "PMPI_Allreduce"))(sendbuf, recvbuf, count,
                                                                           datatype, op, comm);
#else
  return PMPI_Allreduce(sendbuf, recvbuf, count, datatype, op, comm);
#endif
}

int MPI_Finalize(void) {
  printf("the tool saw %d %d %d\n", inits, ranks, reductions);
  return PMPI_Finalize();
}
