// The little of CUDA's driver API that the backing needs, found at run time so that building needs
// no toolkit. Device addresses, which it passes as 64-bit numbers, are declared as pointers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace xe::sim::cuda {

using Handle = void*;
using Address = std::byte*;

constexpr int kNotReady = 600;
constexpr int kPosixDescriptor = 1;
constexpr unsigned kNonBlockingStream = 1;
constexpr unsigned kUntimedEvent = 2;
constexpr unsigned kPortableAndMapped = 3;

// CUmemAllocationProp and CUmemAccessDesc, for exportable, writable memory on the first device.
struct Allocation {
  int pinned = 1, handle_types = kPosixDescriptor, on_device = 1, device = 0;
  uint64_t unused[2] = {};
};
struct Access {
  int on_device = 1, device = 0, read_and_write = 3;
};

#define XE_SIM_CUDA_FUNCTIONS(X)                                                                  \
  X(cuInit, unsigned)                                                                             \
  X(cuGetErrorName, int, const char**)                                                            \
  X(cuDevicePrimaryCtxRetain, Handle*, int)                                                       \
  X(cuCtxSetCurrent, Handle)                                                                      \
  X(cuMemCreate, uint64_t*, size_t, const Allocation*, uint64_t)                                  \
  X(cuMemRelease, uint64_t)                                                                       \
  X(cuMemExportToShareableHandle, int*, uint64_t, int, uint64_t)                                  \
  X(cuMemImportFromShareableHandle, uint64_t*, intptr_t, int)                                     \
  X(cuMemAddressReserve, Address*, size_t, size_t, Address, uint64_t)                             \
  X(cuMemAddressFree, Address, size_t)                                                            \
  X(cuMemMap, Address, size_t, size_t, uint64_t, uint64_t)                                        \
  X(cuMemUnmap, Address, size_t)                                                                  \
  X(cuMemSetAccess, Address, size_t, const Access*, size_t)                                       \
  X(cuMemHostRegister_v2, void*, size_t, unsigned)                                                \
  X(cuMemHostUnregister, void*)                                                                   \
  X(cuStreamCreate, Handle*, unsigned)                                                            \
  X(cuStreamDestroy_v2, Handle)                                                                   \
  X(cuEventCreate, Handle*, unsigned)                                                             \
  X(cuEventDestroy_v2, Handle)                                                                    \
  X(cuEventRecord, Handle, Handle)                                                                \
  X(cuEventQuery, Handle)                                                                         \
  X(cuMemcpyAsync, Address, const std::byte*, size_t, Handle)                                     \
  X(cuMemsetD8Async, Address, std::byte, size_t, Handle)                                          \
  X(cuMemsetD2D8Async, Address, size_t, std::byte, size_t, size_t, Handle)                        \
  X(cuModuleLoadData, Handle*, const void*)                                                       \
  X(cuModuleUnload, Handle)                                                                       \
  X(cuModuleGetFunction, Handle*, Handle, const char*)                                            \
  X(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    Handle, const void* const*, void**)

struct Api {
#define XE_SIM_DECLARE(name, ...) int (*name)(__VA_ARGS__);
  XE_SIM_CUDA_FUNCTIONS(XE_SIM_DECLARE)
#undef XE_SIM_DECLARE
};

// Loads CUDA on first use, and makes its context current on this thread.
const Api& api();

// Says which call failed, and refuses.
void check(int result, const char* call);

#define CUDA_CALL(name, ...) ::xe::sim::cuda::check(::xe::sim::cuda::api().name(__VA_ARGS__), #name)

}  // namespace xe::sim::cuda
