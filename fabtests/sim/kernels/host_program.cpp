#include "kernels/host_program.hpp"

#include <stdexcept>

#include "kernels/lowered_program.hpp"
#include "opencl/opencl_program.hpp"

namespace xe::sim {

std::shared_ptr<HostProgram> load_for_host(const ze_module_desc_t& source,
                                           const SubGroupSizes& sub_group_sizes,
                                           bool unchecked) try {
  const auto bytes = std::as_bytes(std::span(source.pInputModule, source.inputSize));
  spirv::Module module(bytes);
  const ze_module_constants_t* const constants = source.pConstants;
  const uint32_t constant_count = constants ? constants->numConstants : 0;
  for (uint32_t i = 0; i < constant_count; ++i) {
    module.specialize(constants->pConstantIds[i], constants->pConstantValues[i]);
  }

  std::string not_lowered;
  try {
    if (module.is_opencl_c() && constant_count == 0) return load_lowered(bytes, unchecked);
  } catch (const BuildFailure& failure) {
    not_lowered = failure.log + ", so ";
  }
  try {
    std::vector<Signature> kernels = module.kernels();
    for (Signature& kernel : kernels) {
      if (kernel.sub_group_size == 0) kernel.sub_group_size = sub_group_sizes(kernel.name);
    }
    return opencl::load(module, std::move(kernels));
  } catch (const BuildFailure& failure) {
    throw BuildFailure{not_lowered + failure.log};
  }
} catch (const std::out_of_range&) {
  throw BuildFailure{"the module is malformed, or uses a type that is not supported"};
}

}  // namespace xe::sim
