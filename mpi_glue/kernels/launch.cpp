#include "kernels/launch.hpp"

#include <algorithm>

namespace xe::glue::kernels {
namespace {

constexpr uint32_t kGroupSize = 128;
// Keeps the global size within 32 bits.
constexpr uint64_t kMaxGroups = uint64_t{1} << 23;

constexpr uint32_t kPack[] = {
#include "mpi_glue/kernels/pack.words"
};
constexpr uint32_t kInteger[] = {
#include "mpi_glue/kernels/integer.words"
};
constexpr uint32_t kSingle[] = {
#include "mpi_glue/kernels/single.words"
};
constexpr uint32_t kDouble[] = {
#include "mpi_glue/kernels/double.words"
};

}  // namespace

std::span<const uint32_t> spirv_of(Module module) {
  constexpr std::span<const uint32_t> kModules[] = {kPack, kInteger, kSingle, kDouble};
  return kModules[static_cast<int>(module)];
}

Result<Work*> launch(const Ops& ops, Device* device, Module module, const char* kernel,
                     std::span<const fi_xe_verbs_kernel_arg> arguments, uint64_t items) {
  const auto spirv = spirv_of(module);
  const uint64_t groups = std::min((items + kGroupSize - 1) / kGroupSize, kMaxGroups);
  const fi_xe_verbs_launch request{spirv.data(),
                                   spirv.size_bytes(),
                                   kernel,
                                   arguments.data(),
                                   static_cast<uint32_t>(arguments.size()),
                                   kGroupSize,
                                   static_cast<uint32_t>(groups)};
  Work* work = nullptr;
  if (const int code = ops.launch(device, &request, &work); code != 0)
    return fail(-code, "cannot start the kernel {}: {}", kernel, ops.last_error());
  return work;
}

}  // namespace xe::glue::kernels
