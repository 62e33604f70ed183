/* Two ranks swap and sum buffers, which are on the device unless HOST is defined. With BY_DLSYM the
 * program is not linked with MPI, and finds its functions as oneCCL does. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef BY_DLSYM
#define CALL(name) ((__typeof__(&(name)))dlsym(dlopen(BY_DLSYM, RTLD_LAZY | RTLD_GLOBAL), #name))
#else
#define CALL(name) name
#endif

#ifdef HOST
#define device_allocate malloc
#define device_copy memcpy
#else
void* device_allocate(size_t size);
void device_copy(void* to, const void* from, size_t size);
#endif

enum { kCount = 20000 };

static void expect(const void* buffer, int step, int first) {
  static int host[kCount];
  device_copy(host, buffer, sizeof host);
  for (int i = 0; i < kCount; ++i) {
    if (host[i] != first + step * i) abort();
  }
}

int main(int argc, char** argv) {
  static int host[kCount];
  int rank = 0;
  CALL(MPI_Init)(&argc, &argv);
  CALL(MPI_Comm_rank)(MPI_COMM_WORLD, &rank);
  void* sent = device_allocate(sizeof host);
  void* received = device_allocate(sizeof host);
  for (int i = 0; i < kCount; ++i) host[i] = rank + i;
  device_copy(sent, host, sizeof host);

  CALL(MPI_Sendrecv)
  (sent, kCount, MPI_INT, 1 - rank, 0, received, kCount, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD,
   MPI_STATUS_IGNORE);
  expect(received, 1, 1 - rank);
  CALL(MPI_Allreduce)(sent, received, kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  expect(received, 2, 1);
  CALL(MPI_Finalize)();
#ifdef HOST
  free(sent);
  free(received);
#endif
  puts("correct");
  return 0;
}
