// Launches a kernel from the device's launcher thread, for a caller that must not block.
#pragma once

#include <rdma/fi_ext_xe_verbs.h>

#include "gpu/copy.hpp"
#include "gpu/device.hpp"

namespace xe::gpu {

// As start_kernel, but the work reports a failure to start. `launch` is copied.
std::unique_ptr<Work> start_kernel_in_background(Device& device, const fi_xe_verbs_launch& launch);

}  // namespace xe::gpu
