// Device memory shared between the processes of one user on one node.
#pragma once

#include <array>
#include <memory>

#include "common/error.hpp"
#include "gpu/buffer.hpp"
#include "gpu/span.hpp"

namespace xe::gpu {

class Device;

// Names the first byte of a shared range. Plain bytes, fit to send to a peer.
struct SharedHandle {
  std::array<std::byte, 64> bytes{};
};

// The handle opens for as long as the span's DeviceAllocation is referred to. Warm, it makes no
// driver or system call. A failure's cause is a fixed phrase.
Result<SharedHandle> share(const Span& memory);

// The shared range as `device` sees it; with no device, as the most suitable one does. Imports are
// cached and expire when idle. The first one between two devices checks that copies between them
// carry the right bytes. Never blocks on the other process: FI_EAGAIN means that its descriptor is
// on the way. Any other failure's cause is a fixed phrase.
Result<Span> open_shared(const SharedHandle& handle, size_t size, Device* device);

// Zeroed host memory that the node's processes share. It needs no GPU.
struct SharedSegment {
  Buffer memory;
  SharedHandle handle;  // Opens for as long as `memory` is referred to.
};

Result<SharedSegment> create_shared_segment(size_t size);

// FI_EAGAIN as for open_shared.
Result<Buffer> open_shared_segment(const SharedHandle& handle, size_t size);

// The whole segment, for one that is copied from again and again: pinned, and cached as imports
// are.
Result<Buffer> open_pinned_segment(const SharedHandle& handle);

}  // namespace xe::gpu
