// Starts the reduction kernels.
#include <array>

#include "kernels/launch.hpp"

namespace xe::glue::kernels {
namespace {

constexpr uint64_t kLanes = 8;  // As LANES in reduce.clh.

struct Kernel {
  Module module;
  const char* name;
  uint32_t is_signed;
};

// In the order of Type.
constexpr Kernel kKernels[] = {
    {Module::integer, "reduce_8", 1},  {Module::integer, "reduce_8", 0},
    {Module::integer, "reduce_16", 1}, {Module::integer, "reduce_16", 0},
    {Module::integer, "reduce_32", 1}, {Module::integer, "reduce_32", 0},
    {Module::integer, "reduce_64", 1}, {Module::integer, "reduce_64", 0},
    {Module::single, "reduce_f16", 0}, {Module::single, "reduce_bf16", 0},
    {Module::single, "reduce_f32", 0}, {Module::double_precision, "reduce_f64", 0}};

}  // namespace

Result<Work*> reduce(const Ops& ops, Device* device, Reduction reduction,
                     std::span<const void* const> inputs, void* result, uint64_t count) {
  if (!is_defined(reduction)) return fail(FI_EINVAL, "floating types have no such operation");
  if (inputs.empty() || inputs.size() > kMaxInputs)
    return fail(FI_EINVAL, "a reduction takes 1 to {} inputs, not {}", kMaxInputs, inputs.size());
  if (reduction.type == Type::f64 && ops.device_has_fp64(device) == 0)
    return fail(FI_EOPNOTSUPP, "the device has no fp64");
  if (count == 0) return nullptr;

  const Kernel& kernel = kKernels[static_cast<uint32_t>(reduction.type)];
  const auto input_count = static_cast<uint32_t>(inputs.size());
  constexpr size_t kFirstInput = 5;
  std::array<fi_xe_verbs_kernel_arg, kFirstInput + kMaxInputs> arguments{
      argument(result), argument(count), argument(reduction.operation), argument(kernel.is_signed),
      argument(input_count)};
  // The driver wants a valid pointer even for an input that is not read.
  for (size_t i = 0; i < kMaxInputs; i++)
    arguments[kFirstInput + i] = argument(inputs[i < inputs.size() ? i : 0]);
  return launch(ops, device, kernel.module, kernel.name, arguments, (count + kLanes - 1) / kLanes);
}

}  // namespace xe::glue::kernels
