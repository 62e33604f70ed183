/* Uses all of xe_mpi_glue.h as a program built for release 0.1.0 would. It runs on two ranks. */
#include <stdint.h>
#include <xe_mpi_glue.h>

#include "expect.h"

/* Both the argument and the result are bit patterns of the 16-bit type. */
static uint16_t sum_over_ranks(uint16_t value, MPI_Datatype type) {
  uint16_t sum = 0;
  MPI_Allreduce(&value, &sum, 1, type, MPI_SUM, MPI_COMM_WORLD);
  return sum;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  /* 1.5 + 1.5 = 3 */
  EXPECT(sum_over_ranks(0x3e00, xe_mpi_float16()) == 0x4200);
  EXPECT(sum_over_ranks(0x3fc0, xe_mpi_bfloat16()) == 0x4040);
  return MPI_Finalize();
}
