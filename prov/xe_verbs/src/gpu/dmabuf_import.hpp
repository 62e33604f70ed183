// Imports each dma-buf once. The kernel gives all imports of one buffer on one card the same
// handle, and drivers before 23.09 close that handle when the first of them is freed.
#pragma once

#include <memory>

#include "common/error.hpp"
#include "gpu/owned_allocation.hpp"

namespace xe::gpu {

// The import is freed with its last reference. The descriptor stays the caller's.
Result<std::shared_ptr<OwnedAllocation>> import_dmabuf(Device& device, int dmabuf);

}  // namespace xe::gpu
