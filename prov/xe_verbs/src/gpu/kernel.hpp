// Launches SPIR-V kernels for the glue and for applications.
#pragma once

#include <rdma/fi_ext_xe_verbs.h>

#include "gpu/copy.hpp"
#include "gpu/device.hpp"
#include "gpu/level_zero.hpp"

namespace xe::gpu {

// The first launch from a module on a device compiles it, and blocks meanwhile.
Result<std::unique_ptr<Work>> start_kernel(Device& device, const fi_xe_verbs_launch& launch);

// The same in an application's list, which says when the kernel has ended.
Status append_kernel(Device& device, const fi_xe_verbs_launch& launch,
                     ze_command_list_handle_t list);

}  // namespace xe::gpu
