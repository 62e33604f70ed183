#include "cuda/cuda_api.hpp"

#include <dlfcn.h>

#include <cstdio>

#include "core/state.hpp"

namespace xe::sim::cuda {
namespace {

constinit Api functions{};

void* found(void* symbol) {
  if (symbol) return symbol;
  std::fprintf(stderr, "xe_sim: XE_SIM_BACKING=cuda needs NVIDIA's driver: %s\n", dlerror());
  throw Refusal{ZE_RESULT_ERROR_UNINITIALIZED};
}

Handle open_context() {
  void* library = found(dlopen("libcuda.so.1", RTLD_NOW));
#define XE_SIM_FIND(name, ...) \
  functions.name = reinterpret_cast<decltype(Api::name)>(found(dlsym(library, #name)));
  XE_SIM_CUDA_FUNCTIONS(XE_SIM_FIND)
#undef XE_SIM_FIND
  Handle context = nullptr;
  check(functions.cuInit(0), "cuInit");
  check(functions.cuDevicePrimaryCtxRetain(&context, 0), "cuDevicePrimaryCtxRetain");
  return context;
}

}  // namespace

const Api& api() {
  static Handle context = open_context();
  [[maybe_unused]] thread_local const int current = functions.cuCtxSetCurrent(context);
  return functions;
}

void check(int result, const char* call) {
  constexpr int kOutOfMemory = 2;
  if (result == 0) return;
  const char* name = nullptr;
  functions.cuGetErrorName(result, &name);
  std::fprintf(stderr, "xe_sim: %s: %s\n", call, name ? name : "unknown error");
  throw Refusal{result == kOutOfMemory ? ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
                                       : ZE_RESULT_ERROR_UNKNOWN};
}

}  // namespace xe::sim::cuda
