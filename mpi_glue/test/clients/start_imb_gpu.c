/* Intel MPI 2021.17's IMB-RMA-GPU lacks -mem_alloc_type and never calls its own gpu_initialize, so
 * it crashes under Intel MPI too. Preloading this makes the call, and has it allocate device
 * memory. Two variables give the addresses of its symbols, in hexadecimal. */
#include <stdlib.h>

enum { kDeviceMemory = 1 };

typedef void* (*Allocate)(size_t size, char* where, int kind);

/* The start of IMB_gpu_backend. */
struct Backend {
  int type;
  Allocate allocate;
};

static Allocate original;

static void* allocate_on_device(size_t size, char* where, int kind) {
  (void)kind;
  return original(size, where, kDeviceMemory);
}

static void* symbol(const char* variable) {
  const char* address = getenv(variable);
  if (address == NULL) abort();
  return (void*)strtoul(address, NULL, 16);
}

__attribute__((constructor)) static void start(void) {
  ((void (*)(void))symbol("IMB_GPU_INITIALIZE"))();
  struct Backend* backend = symbol("IMB_GPU_BACKEND");
  original = backend->allocate;
  backend->allocate = allocate_on_device;
}
