#include "opencl/opencl_api.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include "core/backing.hpp"
#include "core/sycl.hpp"

namespace xe::sim::opencl {
namespace {

// conda-forge has it in a folder below SYCL's library, and oneAPI beside that library.
void* open_library() {
  std::vector<std::string> folders{""};
  if (const std::string sycl = sycl_folder(); !sycl.empty()) {
    folders = {sycl + "/intel-ocl-cpu/", sycl + '/', ""};
  }
  for (const std::string& folder : folders) {
    if (void* library = dlopen((folder + "libintelocl.so").c_str(), RTLD_NOW)) return library;
  }
  throw BuildFailure{fmt::format(
      "it needs Intel's OpenCL runtime for CPUs (conda-forge's intel-opencl-rt): {}", dlerror())};
}

void* find(void* library, const char* name) {
  if (void* function = dlsym(library, name)) return function;
  throw BuildFailure{dlerror()};
}

std::string describe(const Runtime& cl, Handle device, unsigned property) {
  std::string text(4096, '\0');
  size_t size = 0;
  OPENCL_CALL(cl, clGetDeviceInfo, device, property, text.size(), text.data(), &size);
  return text.substr(0, size);
}

const Runtime* open_runtime() {
  constexpr uint64_t kCpu = 2;
  constexpr unsigned kDeviceName = 0x102b, kDriverVersion = 0x102d, kNativeIntWidth = 0x1038;
  auto cl = std::make_unique<Runtime>();
  void* const library = open_library();
#define XE_SIM_FIND(Result, name, ...) \
  cl->name = reinterpret_cast<decltype(Runtime::name)>(find(library, #name));
  XE_SIM_OPENCL_FUNCTIONS(XE_SIM_FIND)
#undef XE_SIM_FIND
  Handle platform = nullptr;
  Handle processor = nullptr;
  OPENCL_CALL(*cl, clGetPlatformIDs, 1, &platform, nullptr);
  OPENCL_CALL(*cl, clGetDeviceIDs, platform, kCpu, 1, &processor, nullptr);
  for (const unsigned property : {kDeviceName, kDriverVersion, kNativeIntWidth}) {
    cl->identity += describe(*cl, processor, property);
  }
  // One thread leaves the other cores to the other ranks. The runtime does not divide one core.
  constexpr intptr_t kOneThread[] = {0x1087, 1, 0, 0};
  if (cl->clCreateSubDevices(processor, kOneThread, 1, &cl->device, nullptr) != 0) {
    cl->device = processor;
  }
  cl->context = OPENCL_CREATE(*cl, clCreateContext, nullptr, 1, &cl->device, nullptr, nullptr);
  cl->queue =
      OPENCL_CREATE(*cl, clCreateCommandQueueWithProperties, cl->context, cl->device, nullptr);
  return cl.release();
}

}  // namespace

const Runtime& runtime() {
  static const Runtime* const opened = open_runtime();
  return *opened;
}

void check(int result, const char* call) {
  if (result != 0) throw BuildFailure{fmt::format("{} fails with OpenCL's error {}", call, result)};
}

}  // namespace xe::sim::opencl
