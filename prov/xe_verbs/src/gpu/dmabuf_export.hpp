// Turns device memory into a dma-buf, or says why its bytes cannot be had that way.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/error.hpp"
#include "common/unique_fd.hpp"
#include "gpu/device.hpp"
#include "gpu/extent.hpp"
#include "gpu/owned_allocation.hpp"

namespace xe::gpu {

struct Export {
  // This is the dma-buf's range, or with no dma-buf that of the allocation or its pool.
  Extent extent;
  Result<UniqueFd> dmabuf;

  // Whether another attempt would end the same way.
  bool final() const { return dmabuf || dmabuf.error().code == FI_EOPNOTSUPP; }
};

// Exports a live allocation of the application's, to which the driver gives this `id`.
Export export_application_memory(Device& device, const Extent& allocation, uint64_t id);

// Exports one mapping of virtual memory.
Export export_virtual_mapping(Device& device, const Extent& mapping);

// Exports what OwnedAllocation::exportable gave. Call it only once for each.
Export export_own_memory(OwnedAllocation& allocation);

}  // namespace xe::gpu
