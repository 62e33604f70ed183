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
constexpr uint32_t kInteger2[] = {
#include "mpi_glue/kernels/integer_2.words"
};
constexpr uint32_t kInteger4[] = {
#include "mpi_glue/kernels/integer_4.words"
};
constexpr uint32_t kInteger16[] = {
#include "mpi_glue/kernels/integer_16.words"
};
constexpr uint32_t kSingle2[] = {
#include "mpi_glue/kernels/single_2.words"
};
constexpr uint32_t kSingle4[] = {
#include "mpi_glue/kernels/single_4.words"
};
constexpr uint32_t kSingle16[] = {
#include "mpi_glue/kernels/single_16.words"
};
constexpr uint32_t kDouble2[] = {
#include "mpi_glue/kernels/double_2.words"
};
constexpr uint32_t kDouble4[] = {
#include "mpi_glue/kernels/double_4.words"
};
constexpr uint32_t kDouble16[] = {
#include "mpi_glue/kernels/double_16.words"
};
constexpr uint32_t kPair2[] = {
#include "mpi_glue/kernels/pair_2.words"
};
constexpr uint32_t kPair4[] = {
#include "mpi_glue/kernels/pair_4.words"
};
constexpr uint32_t kPair16[] = {
#include "mpi_glue/kernels/pair_16.words"
};
constexpr uint32_t kDoublePair2[] = {
#include "mpi_glue/kernels/double_pair_2.words"
};
constexpr uint32_t kDoublePair4[] = {
#include "mpi_glue/kernels/double_pair_4.words"
};
constexpr uint32_t kDoublePair16[] = {
#include "mpi_glue/kernels/double_pair_16.words"
};

}  // namespace

Module pack_module() { return kPack; }

Module reduction_module(Family family, size_t variant) {
  static constexpr Module kModules[][kWidths.size()] = {
      {kInteger2, kInteger4, kInteger16},
      {kSingle2, kSingle4, kSingle16},
      {kDouble2, kDouble4, kDouble16},
      {kPair2, kPair4, kPair16},
      {kDoublePair2, kDoublePair4, kDoublePair16}};
  return kModules[static_cast<int>(family)][variant];
}

Result<Work*> launch(const Ops& ops, Device* device, Module module, const char* kernel,
                     std::span<const fi_xe_verbs_kernel_arg> arguments, uint64_t items) {
  const uint64_t groups = std::min((items + kGroupSize - 1) / kGroupSize, kMaxGroups);
  const fi_xe_verbs_launch request{module.data(),
                                   module.size_bytes(),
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
