#include "kernels/host_program.hpp"

#include <dlfcn.h>

#include "core/settings.hpp"
#include "core/state.hpp"
#include "kernels/compiler.hpp"

namespace xe::sim {
namespace {

struct Close {
  void operator()(void* library) const { dlclose(library); }
};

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

  Runner runner(size_t kernel) const { return runners_[kernel]; }

 private:
  std::unique_ptr<void, Close> library_;
  std::vector<Runner> runners_;
};

struct HostProgram : Program {
  std::unique_ptr<Library> checked;
  std::unique_ptr<Library> fast;  // Only if completion was eager when the module was created.
};

// One checked launch.
struct Inspector {
  std::span<const Region> regions;
  uint64_t host_bytes = 0;
  std::string complaint{};
  alignas(128) std::byte elsewhere[128] = {};  // Takes the accesses that are refused.

  static std::byte* touch(void* context, std::byte* address, uint64_t size, uint64_t alignment) {
    auto& self = *static_cast<Inspector*>(context);
    const bool aligned = (address_of(address) & (alignment - 1)) == 0;
    for (const Region& region : self.regions) {
      const uint64_t offset = address_of(address) - address_of(region.begin);
      if (aligned && offset < region.size && size <= region.size - offset) {
        self.host_bytes += region.on_host ? size : 0;
        return address;
      }
    }
    self.complaint = aligned ? " reaches outside the allocations that it was given"
                             : " makes a misaligned access";
    return self.elsewhere;
  }
};

}  // namespace

std::shared_ptr<Program> load_for_host(std::span<const std::byte> spirv) {
  const std::string assembly = translate(spirv);
  auto program = std::make_shared<HostProgram>();
  program->kernels = signatures_of(assembly);
  program->checked = std::make_unique<Library>(assembly, Target::host_checked, program->kernels);
  if (settings().completion == Completion::eager) {
    program->fast = std::make_unique<Library>(assembly, Target::host_fast, program->kernels);
  }
  return program;
}

void run_on_host(const Launch& launch) {
  const auto& program = static_cast<const HostProgram&>(*launch.program);
  const Library& library = launch.checked || !program.fast ? *program.checked : *program.fast;
  Inspector inspector{launch.regions};
  library.runner(launch.kernel)(launch.argument_addresses().data(),
                                uint64_t{launch.groups} * launch.group_size, Inspector::touch,
                                &inspector);
  counts().kernel_host_bytes += inspector.host_bytes;
  if (!inspector.complaint.empty()) {
    violation("kernel " + program.kernels[launch.kernel].name + inspector.complaint);
  }
}

}  // namespace xe::sim
