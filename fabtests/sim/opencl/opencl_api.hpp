// The little of OpenCL that running kernels needs, on Intel's runtime for CPUs. The runtime is
// found when it is first wanted, so building needs neither it nor OpenCL's headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace xe::sim::opencl {

using Handle = void*;

constexpr unsigned kProgramBinarySizes = 0x1165;
constexpr unsigned kProgramBinaries = 0x1166;
constexpr unsigned kProgramBuildLog = 0x1183;

#define XE_SIM_OPENCL_FUNCTIONS(X)                                                         \
  X(int, clGetPlatformIDs, unsigned, Handle*, unsigned*)                                   \
  X(int, clGetDeviceIDs, Handle, uint64_t, unsigned, Handle*, unsigned*)                   \
  X(int, clGetDeviceInfo, Handle, unsigned, size_t, void*, size_t*)                        \
  X(int, clCreateSubDevices, Handle, const intptr_t*, unsigned, Handle*, unsigned*)        \
  X(Handle, clCreateContext, const intptr_t*, unsigned, const Handle*, void*, void*, int*) \
  X(Handle, clCreateCommandQueueWithProperties, Handle, Handle, const uint64_t*, int*)     \
  X(Handle, clCreateProgramWithIL, Handle, const void*, size_t, int*)                      \
  X(Handle, clCreateProgramWithBinary, Handle, unsigned, const Handle*, const size_t*,     \
    const char**, int*, int*)                                                              \
  X(int, clBuildProgram, Handle, unsigned, const Handle*, const char*, void*, void*)       \
  X(int, clGetProgramBuildInfo, Handle, Handle, unsigned, size_t, void*, size_t*)          \
  X(int, clGetProgramInfo, Handle, unsigned, size_t, void*, size_t*)                       \
  X(int, clReleaseProgram, Handle)                                                         \
  X(Handle, clCreateKernel, Handle, const char*, int*)                                     \
  X(int, clReleaseKernel, Handle)                                                          \
  X(int, clSetKernelArg, Handle, unsigned, size_t, const void*)                            \
  X(int, clSetKernelArgSVMPointer, Handle, unsigned, const void*)                          \
  X(int, clEnqueueNDRangeKernel, Handle, Handle, unsigned, const size_t*, const size_t*,   \
    const size_t*, unsigned, const Handle*, Handle*)                                       \
  X(int, clFinish, Handle)

// It is never closed, since programs run kernels while they exit.
struct Runtime {
#define XE_SIM_DECLARE(Result, name, ...) Result (*name)(__VA_ARGS__);
  XE_SIM_OPENCL_FUNCTIONS(XE_SIM_DECLARE)
#undef XE_SIM_DECLARE

  Handle device;
  Handle context;
  Handle queue;
  std::string identity;  // What it compiles suits a runtime and a processor of the same identity.
};

// Loads the runtime on first use. It and `check` throw BuildFailure.
const Runtime& runtime();
void check(int result, const char* call);

template <class Create, class... Arguments>
Handle created(const char* call, Create create, Arguments... arguments) {
  int result = 0;
  Handle handle = create(arguments..., &result);
  check(result, call);
  return handle;
}

#define OPENCL_CALL(cl, name, ...) ::xe::sim::opencl::check((cl).name(__VA_ARGS__), #name)
#define OPENCL_CREATE(cl, name, ...) ::xe::sim::opencl::created(#name, (cl).name, __VA_ARGS__)

template <int (*Runtime::*Release)(Handle)>
struct Releaser {
  void operator()(Handle handle) const { (runtime().*Release)(handle); }
};

using OwnedProgram = std::unique_ptr<void, Releaser<&Runtime::clReleaseProgram>>;
using OwnedKernel = std::unique_ptr<void, Releaser<&Runtime::clReleaseKernel>>;

}  // namespace xe::sim::opencl
