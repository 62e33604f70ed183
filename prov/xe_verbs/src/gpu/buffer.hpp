// Memory of the provider's own.
#pragma once

#include <memory>

#include "common/error.hpp"
#include "gpu/span.hpp"

namespace xe::gpu {

class Device;

// The memory is freed with the last reference.
using Buffer = std::shared_ptr<const Span>;

// Device memory whose DeviceAllocation::dmabuf() succeeds: not compressed, pooled or split.
Result<Buffer> allocate_exportable(Device& device, size_t size);

// Host USM, which a kernel can be given too. Plain memory on a machine with no GPU.
Result<Buffer> allocate_for_kernels(size_t size);

// Page-aligned host memory that copy engines reach at full speed, and that a NIC can register and
// another process can read. It is no kernel argument. Plain memory on a machine with no GPU.
Result<Buffer> allocate_pinned(size_t size);

// The same pages, which copy engines reach at full speed while the result is referred to.
Buffer pin(Buffer pages);

}  // namespace xe::gpu
