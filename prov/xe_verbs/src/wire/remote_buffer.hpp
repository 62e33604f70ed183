// The description of a sender's memory that an RTS or a FRAG carries.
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
  // This is 1 for host memory that is also the start of a shared segment, which `access` names.
  uint32_t in_segment = 0;
  // Only the transport interprets this. It holds rkeys, or the handle of shared GPU memory.
  std::array<std::byte, 64> access{};
};
static_assert(sizeof(RemoteBuffer) == 88);

}  // namespace xe::wire
