// The application's kernels: the same SPIR-V that Intel's compiler has built, compiled for the CPU.
#pragma once

#include <string>

#include "kernels/catalog.hpp"

namespace xe::intel {

// `native` is what Intel's compiler made of `source`. If the simulator's compiler refuses the
// module, its kernels hang when they are launched, and say why.
Kernels kernels_of_module(const ze_module_desc_t& source, std::string native);

}  // namespace xe::intel
