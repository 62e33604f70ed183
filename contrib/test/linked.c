/* Built with nothing but mpicc and the installed pkg-config files, and run without xe-run. */
#include <rdma/fi_ext_xe_verbs.h>
#include <stdio.h>
#include <xe_mpi_glue.h>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int size = 0;
  MPI_Type_size(xe_mpi_bfloat16(), &size);
  printf("%s %d\n", FI_XE_VERBS_EP_OPS, size);
  return MPI_Finalize();
}
