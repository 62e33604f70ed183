// Turns device memory into a dma-buf, or says why its bytes cannot be had that way.
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/error.hpp"
#include "common/unique_fd.hpp"
#include "gpu/allocation.hpp"
#include "gpu/device.hpp"
#include "gpu/extent.hpp"

namespace xe::gpu {

struct Export {
  Extent extent;  // The dma-buf's, if there is one; else the allocation's or its pool's.
  Result<UniqueFd> dmabuf;

  // Whether another attempt would end the same way.
  bool final() const { return dmabuf || dmabuf.error().code == FI_EOPNOTSUPP; }
};

// For a live allocation of the application, whose storage has the driver's `id`.
Export export_application_memory(Device& device, const Extent& allocation, uint64_t id);

// For one mapping of virtual memory.
Export export_virtual_mapping(Device& device, const Extent& mapping);

// For what Allocation::exportable gave. Only once for each.
Export export_own_memory(Allocation& allocation);

}  // namespace xe::gpu
