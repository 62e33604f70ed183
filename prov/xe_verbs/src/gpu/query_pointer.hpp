// Finds out what kind of memory a pointer is. Like all of gpu/, it may be called from any thread,
// but not under a lock that a callback on the async thread takes, since the caches create
// AsyncHandlers.
#pragma once

#include "common/error.hpp"
#include "gpu/span.hpp"

namespace xe::gpu {

class Device;

// Whether the machine has a Level Zero loader and a GPU. The first call finds out, and the answer
// never changes: where it is no, every pointer is host memory.
bool present();

// Classifies a range, and for device memory finds or makes its DeviceAllocation. That costs one
// driver query when the allocation is cached. A pointer into a CPU mapping resolves to the device
// memory behind it. It fails if the range runs off the end of its allocation, unless into an
// adjacent mapping of virtual memory.
Result<Span> query_pointer(const void* address, size_t size);

// Returns the span itself, unless it runs through several mappings of virtual memory. Then it
// returns the part in the first of them, with that mapping's DeviceAllocation. The span is not
// empty.
Span first_mapping(Span memory);

// Drops the cached allocations in this range that the application has freed, and waits until the
// node's other processes have dropped their imports of them.
void release_freed(const void* address, size_t size);

struct Pointer {
  Kind kind = Kind::host;
  Device* device = nullptr;  // It is null for host memory.
};

// Classifies a pointer as query_pointer does, but exports and caches nothing.
Result<Pointer> classify(const void* address);

// Returns how many of the `limit` bytes at a device address lie in its allocation. Adjacent
// mappings of virtual memory count as one if they hold all of those bytes. It exports nothing.
Result<size_t> size_in_allocation(const void* address, size_t limit);

// Makes a Span for device memory that the application describes by a dma-buf (FI_MR_DMABUF). `base`
// is the address of the buffer's first byte, which Level Zero need not know. The descriptor stays
// the caller's.
Result<Span> adopt_dmabuf(int fd, const void* base, uint64_t offset, size_t size);

}  // namespace xe::gpu
