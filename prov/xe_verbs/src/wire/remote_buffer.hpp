#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace xe::wire {

// A range of the sender's memory that the receiver may read for the length of one transfer.
struct RemoteBuffer {
  uint64_t address = 0;
  uint64_t size = 0;
  uint32_t on_device = 0;
  uint32_t in_segment = 0;  // Host memory that `access` also names, as the start of a segment.
  std::array<std::byte, 64> access{};  // The link's own: remote keys, or a shared GPU handle.
};
static_assert(sizeof(RemoteBuffer) == 88);

}  // namespace xe::wire
