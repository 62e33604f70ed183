#include "opencl/opencl_program.hpp"

#include <pthread.h>

#include <cstring>

#include "core/state.hpp"
#include "kernels/compiler.hpp"
#include "opencl/instrument.hpp"
#include "opencl/opencl_api.hpp"

namespace xe::sim::opencl {
namespace {

using Variables = std::vector<std::span<const std::byte>>;

// The runtime has one queue, and the hook has no argument that tells launches apart.
struct OneLaunchAtATime : std::mutex {};

struct Running {
  std::mutex lock;  // The runtime may call the hook from several threads.
  Variables* variables = nullptr;
  KernelMemory* memory = nullptr;
  pthread_t launcher{};
  uint64_t launcher_frame = 0;
};

uint64_t top_of_stack() {
  pthread_attr_t attributes;
  void* bottom = nullptr;
  size_t size = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return 0;
  pthread_attr_getstack(&attributes, &bottom, &size);
  pthread_attr_destroy(&attributes);
  return address_of(bottom) + size;
}

// The runtime keeps private and local memory on the stack of the thread that runs the group. That
// may be the launcher's, whose older frames are ordinary host memory.
bool is_private_or_local(const Running& running, uint64_t address) {
  thread_local const uint64_t top = top_of_stack();
  const bool launches = pthread_equal(running.launcher, pthread_self()) != 0;
  return address > address_of(__builtin_frame_address(0)) &&
         address < (launches ? running.launcher_frame : top);
}

uint64_t hook(uint64_t address, uint64_t size, uint64_t alignment, Access access) noexcept {
  auto& running = the<Running>();
  if (access == Access::generic && is_private_or_local(running, address)) return address;
  const std::lock_guard held(running.lock);
  if (access == Access::declaration) {
    running.variables->emplace_back(static_cast<const std::byte*>(pointer_to(address)), size);
  }
  for (const auto& variable : *running.variables) {
    if (address - address_of(variable.data()) <= variable.size()) return address;
  }
  return address_of(running.memory->touch(address, size, alignment));
}

void build(Handle program) {
  const Runtime& cl = runtime();
  if (cl.clBuildProgram(program, 1, &cl.device, "", nullptr, nullptr) == 0) return;
  size_t size = 0;
  OPENCL_CALL(cl, clGetProgramBuildInfo, program, cl.device, kProgramBuildLog, 0, nullptr, &size);
  std::string log(size, '\0');
  OPENCL_CALL(cl, clGetProgramBuildInfo, program, cl.device, kProgramBuildLog, size, log.data(),
              nullptr);
  throw BuildFailure{"Intel's OpenCL runtime for CPUs refuses it: " + log};
}

std::string compile_module(const std::string& spirv) {
  const Runtime& cl = runtime();
  const OwnedProgram program(
      OPENCL_CREATE(cl, clCreateProgramWithIL, cl.context, spirv.data(), spirv.size()));
  build(program.get());
  size_t size = 0;
  OPENCL_CALL(cl, clGetProgramInfo, program.get(), kProgramBinarySizes, sizeof size, &size,
              nullptr);
  std::string binary(size, '\0');
  char* bytes = binary.data();
  OPENCL_CALL(cl, clGetProgramInfo, program.get(), kProgramBinaries, sizeof bytes, &bytes, nullptr);
  return binary;
}

class OpenClProgram : public HostProgram {
 public:
  OpenClProgram(const spirv::Module& module, std::vector<Signature> signatures) {
    kernels = std::move(signatures);
    const Runtime& cl = runtime();
    const std::string spirv = instrument(module, kernels);
    const std::string binary =
        cached(cl.identity + spirv, ".cpu", [&] { return compile_module(spirv); });
    const char* bytes = binary.data();
    const size_t size = binary.size();
    program_.reset(OPENCL_CREATE(cl, clCreateProgramWithBinary, cl.context, 1, &cl.device, &size,
                                 &bytes, nullptr));
    build(program_.get());

    const OwnedKernel attach(OPENCL_CREATE(cl, clCreateKernel, program_.get(), kAttachKernel));
    const Hook function = hook;
    OPENCL_CALL(cl, clSetKernelArg, attach.get(), 0, sizeof function, &function);
    execute(attach.get(), Launch{}, nullptr);
  }

  void run(const Launch& launch, KernelMemory& memory) override {
    const Runtime& cl = runtime();
    const Signature& signature = kernels[launch.kernel];
    const OwnedKernel kernel(
        OPENCL_CREATE(cl, clCreateKernel, program_.get(), signature.name.c_str()));
    for (size_t i = 0; i < signature.parameters.size(); ++i) {
      const auto& argument = launch.arguments[i];
      const Parameter::Kind kind = signature.parameters[i].kind;
      if (kind == Parameter::Kind::pointer) {
        OPENCL_CALL(cl, clSetKernelArgSVMPointer, kernel.get(), i, pointer_to(launch.pointer(i)));
      } else {
        OPENCL_CALL(cl, clSetKernelArg, kernel.get(), i, argument.size(),
                    kind == Parameter::Kind::local ? nullptr : argument.data());
      }
    }
    execute(kernel.get(), launch, &memory);
  }

 private:
  void execute(Handle kernel, const Launch& launch, KernelMemory* memory) {
    const Runtime& cl = runtime();
    std::array<size_t, 3> offset{};
    std::array<size_t, 3> items{};
    std::array<size_t, 3> group{};
    for (size_t i = 0; i < items.size(); ++i) {
      offset[i] = launch.offset[i];
      items[i] = launch.items(i);
      group[i] = launch.group_size[i];
    }
    const std::lock_guard held(the<OneLaunchAtATime>());
    auto& running = the<Running>();
    running.variables = &variables_;
    running.memory = memory;
    running.launcher = pthread_self();
    running.launcher_frame = address_of(__builtin_frame_address(0));
    OPENCL_CALL(cl, clEnqueueNDRangeKernel, cl.queue, kernel, items.size(), offset.data(),
                items.data(), group.data(), 0, nullptr, nullptr);
    OPENCL_CALL(cl, clFinish, cl.queue);
  }

  OwnedProgram program_;
  Variables variables_;
};

}  // namespace

std::shared_ptr<HostProgram> load(const spirv::Module& module, std::vector<Signature> kernels) {
  return std::make_shared<OpenClProgram>(module, std::move(kernels));
}

}  // namespace xe::sim::opencl
