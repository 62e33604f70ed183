// Tells what memory a pointer is. Like all of gpu/, it may be called from any thread, but not under
// a lock that a service callback takes: the caches create AsyncHandlers.
#pragma once

#include "common/error.hpp"
#include "gpu/span.hpp"

namespace xe::gpu {

class Device;

// Whether the machine has a Level Zero loader and a GPU. The first call finds out, and the answer
// never changes: where it is no, every pointer is host memory.
bool present();

// One driver query when the storage is known. A pointer into a DeviceAllocation's CPU mapping
// resolves to the device memory behind it. Fails if the range runs off the end of device storage,
// unless into an adjacent mapping of virtual memory.
Result<Span> query_pointer(const void* address, size_t size);

// The span itself, unless it runs through several mappings of virtual memory: then its part in the
// first of them, with that mapping's DeviceAllocation. The span is not empty.
Span first_mapping(Span memory);

// Lets go of the cached storage in this range that the application has freed, and waits until the
// node's other processes have let go of it too.
void release_freed(const void* address, size_t size);

struct Pointer {
  Kind kind = Kind::host;
  Device* device = nullptr;  // Null on the host.
};

// As query_pointer, but it exports and caches nothing.
Result<Pointer> classify(const void* address);

// Device memory that the application describes by a dma-buf (FI_MR_DMABUF), `base` being the
// address of the buffer's first byte. Level Zero need not know it. The descriptor stays the
// caller's.
Result<Span> adopt_dmabuf(int fd, const void* base, uint64_t offset, size_t size);

}  // namespace xe::gpu
