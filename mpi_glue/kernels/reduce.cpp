// Starts the reduction kernels.
#include <algorithm>
#include <array>

#include "kernels/launch.hpp"

namespace xe::glue::kernels {
namespace {

// How many elements a work item does; see reduce.clh and pair.clh.
uint64_t lanes_of(Type type) {
  if (type > Type::f64) return 1;
  return std::min<uint64_t>(16 / size_of(type), 8);
}

// Added to the operation if some buffer is not aligned to a whole vector.
constexpr uint8_t kUnaligned = 0x80;

struct Form {
  uint8_t operation;
  int8_t detail;  // See integer.cl.
  uint8_t inputs;
  uint8_t results;
};

struct Kernel {
  Family family;
  const char* name;
  int8_t is_signed;
};

// In the order of Type.
constexpr Kernel kKernels[] = {
    {Family::integer, "reduce_8", 1},           {Family::integer, "reduce_8", 0},
    {Family::integer, "reduce_16", 1},          {Family::integer, "reduce_16", 0},
    {Family::integer, "reduce_32", 1},          {Family::integer, "reduce_32", 0},
    {Family::integer, "reduce_64", 1},          {Family::integer, "reduce_64", 0},
    {Family::single, "reduce_f16", 0},          {Family::single, "reduce_bf16", 0},
    {Family::single, "reduce_f32", 0},          {Family::double_precision, "reduce_f64", 0},
    {Family::pair, "reduce_complex_f32", 0},    {Family::double_pair, "reduce_complex_f64", 0},
    {Family::pair, "reduce_i16_i32", 0},        {Family::pair, "reduce_i32_i32", 0},
    {Family::pair, "reduce_i64_i32", 0},        {Family::pair, "reduce_i64_i64", 0},
    {Family::pair, "reduce_f32_i32", 0},        {Family::pair, "reduce_f32_f32", 0},
    {Family::double_pair, "reduce_f64_i32", 0}, {Family::double_pair, "reduce_f64_f64", 0}};

}  // namespace

Result<Work*> reduce(const Ops& ops, Device* device, Reduction reduction,
                     std::span<const void* const> inputs, std::span<void* const> results,
                     uint64_t count) {
  if (!is_defined(reduction)) return fail(FI_EINVAL, "the type has no such operation");
  const size_t needed = std::max(inputs.size(), results.size());
  if (inputs.empty() || results.empty() || needed > kMaxInputs) {
    return fail(FI_EINVAL, "a reduction takes 1 to {} inputs and results, not {} and {}",
                kMaxInputs, inputs.size(), results.size());
  }
  if (needs_fp64(reduction.type) && ops.device_has_fp64(device) == 0)
    return fail(FI_EOPNOTSUPP, "the device has no fp64");
  if (count == 0) return nullptr;
  if (is_complex(reduction.type) && reduction.operation == Operation::sum)
    return reduce(ops, device, {Operation::sum, part_of(reduction.type)}, inputs, results,
                  2 * count);

  const Kernel& kernel = kKernels[static_cast<uint32_t>(reduction.type)];
  const size_t variant = std::lower_bound(kWidths.begin(), kWidths.end(), needed) - kWidths.begin();
  const bool is_logical =
      reduction.operation >= Operation::land && reduction.operation <= Operation::lxor;
  const uint64_t lanes = lanes_of(reduction.type);
  const auto is_unaligned = [&](const void* pointer) {
    return lanes > 1 &&
           reinterpret_cast<uintptr_t>(pointer) % (lanes * size_of(reduction.type)) != 0;
  };
  const bool unaligned =
      std::ranges::any_of(inputs, is_unaligned) || std::ranges::any_of(results, is_unaligned);
  const Form form{static_cast<uint8_t>(uint8_t(reduction.operation) | (unaligned ? kUnaligned : 0)),
                  is_logical ? reduction.truth : kernel.is_signed,
                  static_cast<uint8_t>(inputs.size()), static_cast<uint8_t>(results.size())};
  std::array<fi_xe_verbs_kernel_arg, 2 + 2 * kMaxInputs> arguments{argument(count), argument(form)};
  size_t used = 2;
  // The driver wants a valid pointer even where none is used.
  const auto add = [&](auto pointers) {
    for (size_t i = 0; i < kWidths[variant]; i++)
      arguments[used++] = argument(pointers[i < pointers.size() ? i : 0]);
  };
  add(inputs);
  add(results);
  return launch(ops, device, reduction_module(kernel.family, variant), kernel.name,
                {arguments.data(), used},
                unaligned ? count : std::max(count / lanes, count % lanes));
}

}  // namespace xe::glue::kernels
