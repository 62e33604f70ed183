// IPC: shares device memory, and host segments, between the processes of one user on one node.
#pragma once

#include <array>
#include <memory>

#include "common/error.hpp"
#include "gpu/buffer.hpp"
#include "gpu/span.hpp"

namespace xe::gpu {

class Device;

// An IPC handle names the first byte of a shared range. It holds no pointer, so it can be sent to a
// peer.
struct SharedHandle {
  std::array<std::byte, 64> bytes{};
};

// Makes a handle that peers can open for as long as the span's DeviceAllocation is referred to.
// After the first call for an allocation, it makes no driver or system call.
Result<SharedHandle> share(const Span& memory);

// Opens a shared range for `device`, or with no device for the most suitable one. Imports are
// cached, and the first between two devices probes their peer access. It never blocks on the other
// process: FI_EAGAIN means that the descriptor is on its way.
Result<Span> open_shared(const SharedHandle& handle, size_t size, Device* device);

// Zeroed host memory that the node's processes share. It needs no GPU.
struct SharedSegment {
  Buffer memory;
  SharedHandle handle;  // Opens for as long as `memory` is referred to.
};

Result<SharedSegment> create_shared_segment(size_t size);

// Maps another process's segment. It fails with FI_EAGAIN as open_shared does.
Result<Buffer> open_shared_segment(const SharedHandle& handle, size_t size);

// Maps and pins a whole segment that is copied from again and again. It is cached as imports are.
Result<Buffer> open_pinned_segment(const SharedHandle& handle);

}  // namespace xe::gpu
