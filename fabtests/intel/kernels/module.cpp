#include "kernels/module.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include "kernels/compiler.hpp"
#include "kernels/memory_port.hpp"

namespace xe::intel {
namespace {

// Compiled kernels keep their item's index in globals, and equal modules share one library.
struct OneKernelAtATime : std::mutex {};

class Module {
 public:
  Module(std::span<const std::byte> spirv, std::string native) : native_(std::move(native)) {
    try {
      const std::string assembly = sim::translate(spirv);
      signatures_ = sim::signatures_of(assembly);
      library_.reset(dlopen(sim::compile(assembly, sim::Target::host_checked).c_str(), RTLD_NOW));
      if (!library_) problem_ = dlerror();
    } catch (const sim::BuildFailure& failure) {
      problem_ = failure.log;
    }
  }

  std::string_view native() const { return native_; }

  void run(std::string_view name, const Launch& launch) const {
    const auto refuse = [&](std::string_view cause) {
      throw Hang{fmt::format("kernel {}: {}", name, cause)};
    };
    if (!library_) refuse(problem_);
    const auto signature = std::ranges::find(signatures_, name, &sim::Signature::name);
    if (signature == signatures_.end()) refuse("the SPIR-V does not define it");
    if (launch.items(1) * launch.items(2) != 1) refuse("the rig launches in one dimension only");
    if (launch.items() == 0) return;

    sim::Launch call;
    for (const sim::Parameter& parameter : signature->parameters) {
      const size_t index = call.arguments.size();
      launch.read_argument(index, call.arguments.emplace_back(parameter.size));
    }
    const std::string symbol = "xe_run_" + signature->name;
    const auto runner = reinterpret_cast<sim::Runner>(dlsym(library_.get(), symbol.c_str()));
    MemoryPort port(launch.space());
    const std::lock_guard held(the<OneKernelAtATime>());
    runner(call.argument_addresses().data(), launch.items(), MemoryPort::touch, &port);
    if (const std::string fault = port.finish(); !fault.empty()) refuse(fault);
  }

 private:
  struct Close {
    void operator()(void* library) const { dlclose(library); }
  };

  std::string native_;
  std::vector<sim::Signature> signatures_;
  std::unique_ptr<void, Close> library_;
  std::string problem_;  // Why there is no library.
};

}  // namespace

Kernels kernels_of_module(std::span<const std::byte> spirv, std::string native) {
  const auto module = std::make_shared<const Module>(spirv, std::move(native));
  Kernels kernels;
  for (const KernelBinary& binary : find_kernels(module->native())) {
    const auto run = [module, name = binary.name](const Launch& launch) {
      module->run(name, launch);
    };
    kernels.push_back(std::make_shared<Kernel>(Kernel{binary, run}));
  }
  return kernels;
}

}  // namespace xe::intel
