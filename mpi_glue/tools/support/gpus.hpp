#pragma once

#include "gpu/device.hpp"

namespace xe::tools {

// Jobs pass over such a GPU where there is a discrete one.
bool is_integrated(const gpu::Device& device);

}  // namespace xe::tools
