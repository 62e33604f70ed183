#include "kernels/lowered_program.hpp"

#include <dlfcn.h>

#include "core/state.hpp"
#include "kernels/compiler.hpp"

namespace xe::sim {
namespace {

// Lowered kernels keep their item's index in globals, and equal modules share one library.
struct OneKernelAtATime : std::mutex {};

struct Close {
  void operator()(void* library) const { dlclose(library); }
};

std::byte* touch(void* memory, std::byte* address, uint64_t size, uint64_t alignment) {
  return static_cast<KernelMemory*>(memory)->touch(address_of(address), size, alignment);
}

class Library {
 public:
  Library(std::string_view assembly, Target target, const std::vector<Signature>& kernels)
      : library_(dlopen(compile(assembly, target).c_str(), RTLD_NOW)) {
    if (!library_) throw BuildFailure{dlerror()};
    for (const Signature& kernel : kernels) {
      const auto symbol = "xe_run_" + kernel.name;
      runners_.push_back(reinterpret_cast<Runner>(dlsym(library_.get(), symbol.c_str())));
    }
  }

  void run(const Launch& launch, KernelMemory* memory) const {
    if (!launch.is_linear()) throw BuildFailure{"a lowered kernel is launched in one dimension"};
    const std::lock_guard held(the<OneKernelAtATime>());
    runners_[launch.kernel](launch.argument_addresses().data(), launch.items(0), touch, memory);
  }

 private:
  std::unique_ptr<void, Close> library_;
  std::vector<Runner> runners_;
};

class LoweredProgram : public HostProgram {
 public:
  LoweredProgram(std::string_view assembly, bool unchecked) {
    is_lowered = true;
    kernels = signatures_of(assembly);
    checked_ = std::make_unique<Library>(assembly, Target::host_checked, kernels);
    if (unchecked) fast_ = std::make_unique<Library>(assembly, Target::host_fast, kernels);
  }

  void run(const Launch& launch, KernelMemory& memory) override { checked_->run(launch, &memory); }

  bool run_unchecked(const Launch& launch) override {
    if (fast_) fast_->run(launch.with_backing_addresses(), nullptr);
    return fast_ != nullptr;
  }

 private:
  std::unique_ptr<Library> checked_, fast_;
};

}  // namespace

std::shared_ptr<HostProgram> load_lowered(std::span<const std::byte> spirv, bool unchecked) {
  return std::make_shared<LoweredProgram>(translate(spirv), unchecked);
}

}  // namespace xe::sim
