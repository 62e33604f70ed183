// Rewrites the LLVM assembly that a SPIR-V module translates to, for a target that can run it.
// Instructions are left as they are; only built-in functions and entry points are supplied.
#pragma once

#include <string_view>

#include "core/backing.hpp"

namespace xe::sim {

enum class Target { host_checked, host_fast, ptx };

// On the host, the kernel `name` is run by the function `xe_run_name`, of this type. Checked code
// passes each access of global memory to `touch`, and uses the address that comes back.
using Touch = std::byte* (*)(void* context, std::byte* address, uint64_t size, uint64_t alignment);
using Runner = void (*)(const void* const* arguments, uint64_t items, Touch touch, void* context);

// Both throw BuildFailure on what they do not support.
std::vector<Signature> signatures_of(std::string_view assembly);
std::string lower(std::string_view assembly, Target target);

}  // namespace xe::sim
