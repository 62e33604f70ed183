// The embedded modules, and how a kernel of one is started.
#pragma once

#include <array>

#include "kernels/kernels.hpp"

namespace xe::glue::kernels {

using Module = std::span<const uint32_t>;

enum class Family { integer, single, double_precision, pair, double_pair };
// How many inputs and results the reduction kernels of each variant take.
constexpr std::array<size_t, 3> kWidths{2, 4, kMaxInputs};

Module pack_module();
Module reduction_module(Family family, size_t variant);

// `value` must live until the launch returns.
template <class T>
fi_xe_verbs_kernel_arg argument(const T& value) {
  return {&value, sizeof(T)};  // NOLINT(bugprone-sizeof-expression): pointers are arguments too.
}

// Starts about `items` work items. The kernels loop, so fewer also do.
Result<Work*> launch(const Ops& ops, Device* device, Module module, const char* kernel,
                     std::span<const fi_xe_verbs_kernel_arg> arguments, uint64_t items);

}  // namespace xe::glue::kernels
