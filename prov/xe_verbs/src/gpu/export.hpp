// Turns device memory into a dma-buf, or says why its bytes cannot be had that way.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/error.hpp"
#include "base/unique_fd.hpp"
#include "gpu/device.hpp"

namespace xe::gpu {

struct Extent {
  std::byte* base = nullptr;
  size_t size = 0;

  bool holds(const void* address, size_t length) const {
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base);
    return offset < size && length <= size - offset;
  }
  bool overlaps(const Extent& other) const { return holds(other.base, 1) || other.holds(base, 1); }
};

struct Export {
  Extent extent;  // The dma-buf's, if that is known; else the allocation's.
  Result<UniqueFd> dmabuf;

  // Whether another attempt would end the same way.
  bool final() const { return dmabuf || dmabuf.error().code == FI_EOPNOTSUPP; }
};

// For a live allocation of the application, whose storage has the driver's `id`.
Export export_application_memory(Device& device, const Extent& allocation, uint64_t id);

// For what Allocation::exportable gave.
Export export_own_memory(Device& device, const Extent& allocation);

}  // namespace xe::gpu
