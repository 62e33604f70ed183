// The kernels with which the driver copies and fills on a compute engine.
#pragma once

#include "kernels/catalog.hpp"

namespace xe::intel {

// Says which loaded library is the driver, by any address inside it.
void set_driver_library(const void* address);

// Found in the driver's file on first use. Those without a substitute hang, and give their name.
const Kernels& built_in_kernels();

}  // namespace xe::intel
