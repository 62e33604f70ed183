#include "kernels/module.hpp"

#include <fmt/core.h>

#include "kernels/host_program.hpp"
#include "kernels/memory_port.hpp"

namespace xe::intel {
namespace {

class Module {
 public:
  Module(const ze_module_desc_t& source, std::string native)
      : native_(std::move(native)), binaries_(find_kernels(native_)) {
    // A kernel runs with the sub-group size that Intel's compiler chose for it.
    const auto sub_group_size = [this](std::string_view name) {
      const auto binary = std::ranges::find(binaries_, name, &KernelBinary::name);
      return binary != binaries_.end() && binary->lanes > 1 ? binary->lanes : sim::kSubGroupSize;
    };
    try {
      program_ = sim::load_for_host(source, sub_group_size, false);
    } catch (const sim::BuildFailure& failure) {
      problem_ = failure.log;
    }
  }

  const std::vector<KernelBinary>& binaries() const { return binaries_; }

  void run(std::string_view name, const Launch& launch) const try {
    if (!program_) throw sim::BuildFailure{problem_};
    const auto& signatures = program_->kernels;
    const auto signature = std::ranges::find(signatures, name, &sim::Signature::name);
    if (signature == signatures.end()) throw sim::BuildFailure{"the SPIR-V does not define it"};
    if (launch.items(0) * launch.items(1) * launch.items(2) == 0) return;

    sim::Launch call;
    call.kernel = signature - signatures.begin();
    call.groups = launch.groups();
    call.group_size = launch.group_sizes();
    call.offset = launch.offset();
    for (const auto& [kind, size] : signature->parameters) {
      const size_t index = call.arguments.size();
      if (kind == sim::Parameter::Kind::local) {
        call.arguments.emplace_back(launch.local_memory(index));
      } else {
        launch.read_argument(index, call.arguments.emplace_back(size));
      }
    }
    MemoryPort port(launch.space());
    program_->run(call, port);
    port.finish();
    if (!port.fault().empty()) throw Hang{fmt::format("kernel {} {}", name, port.fault())};
  } catch (const sim::BuildFailure& failure) {
    throw Hang{fmt::format("kernel {}: {}", name, failure.log)};
  }

 private:
  std::string native_;
  std::vector<KernelBinary> binaries_;
  std::shared_ptr<sim::HostProgram> program_;
  std::string problem_;  // Why there is no program.
};

}  // namespace

Kernels kernels_of_module(const ze_module_desc_t& source, std::string native) {
  const auto module = std::make_shared<const Module>(source, std::move(native));
  Kernels kernels;
  for (const KernelBinary& binary : module->binaries()) {
    const auto run = [module, name = binary.name](const Launch& launch) {
      module->run(name, launch);
    };
    kernels.push_back(std::make_shared<Kernel>(Kernel{binary, run}));
  }
  return kernels;
}

}  // namespace xe::intel
