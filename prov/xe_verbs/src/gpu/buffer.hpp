// Memory of the provider's own.
#pragma once

#include <memory>

#include "common/error.hpp"
#include "gpu/span.hpp"

namespace xe::gpu {

class Device;
class Driver;

// The memory is freed with the last reference.
using Buffer = std::shared_ptr<const Span>;

// Device memory whose DeviceAllocation::dmabuf() succeeds: not compressed, pooled or split.
Result<Buffer> allocate_exportable(Device& device, size_t size);

// Host USM, which a kernel can be given too.
Result<Buffer> allocate_host_usm(const Driver& driver, size_t size);

// Page-aligned host memory that copy engines reach at full speed, and that a NIC can register and
// another process can read. It is no kernel argument. Plain memory on a machine with no GPU.
Result<Buffer> allocate_pinned(size_t size);

// The same pages, which copy engines reach at full speed while the result is referred to.
Buffer pin(Buffer pages);

}  // namespace xe::gpu
