/* A C program whose C++ library is chosen by PETSc's dependencies. It sums a vector. */
#include <petscvec.h>

int main(int argc, char** argv) {
  Vec vector;
  PetscScalar sum;
  PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
  PetscCall(VecCreateMPI(PETSC_COMM_WORLD, PETSC_DECIDE, 100, &vector));
  PetscCall(VecSet(vector, 2));
  PetscCall(VecSum(vector, &sum));
  PetscCall(PetscPrintf(PETSC_COMM_WORLD, "sum=%d\n", (int)PetscRealPart(sum)));
  PetscCall(VecDestroy(&vector));
  return PetscFinalize();
}
