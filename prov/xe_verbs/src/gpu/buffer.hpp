// Allocates the provider's own buffers, on a device or on the host.
#pragma once

#include <memory>

#include "common/error.hpp"
#include "gpu/span.hpp"

namespace xe::gpu {

class Device;
class Driver;

// The memory is freed with the last reference.
using Buffer = std::shared_ptr<const Span>;

// Allocates device memory that always has a dma-buf, since it is not compressed, pooled or split.
Result<Buffer> allocate_exportable(Device& device, size_t size);

// Allocates host USM, which a kernel can be given too.
Result<Buffer> allocate_host_usm(const Driver& driver, size_t size);

// Allocates page-aligned host memory that copy engines reach at full speed, a NIC can register and
// another process can read. A kernel cannot be given it. With no GPU it is not pinned.
Result<Buffer> allocate_pinned(size_t size);

// Pins the pages for the copy engines, for as long as the result is referred to.
Buffer pin(Buffer pages);

}  // namespace xe::gpu
