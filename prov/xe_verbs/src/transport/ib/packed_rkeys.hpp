// How this transport describes registered memory to a peer.
#pragma once

#include "gpu/span.hpp"
#include "transport/ib/cm_message.hpp"
#include "wire/remote_buffer.hpp"

namespace xe::ib {

// A smaller buffer uses only the first rail.
constexpr size_t kMinStriped = 128 * kKiB;

// The layout of RemoteBuffer::access: one rkey for each rail, from the owner's `first_rail` on.
struct PackedRkeys {
  // Returns nothing if the peer's buffer is malformed.
  static std::optional<PackedRkeys> of(const wire::RemoteBuffer& buffer) {
    Bytes bytes = buffer.access;
    const auto keys = take<PackedRkeys>(bytes);
    const bool valid = keys && keys->rails != 0 && keys->rails <= kMaxRails &&
                       buffer.address <= UINT64_MAX - buffer.size;
    return valid ? keys : std::nullopt;
  }

  // `address` is the one by which work requests name the first byte of `memory`.
  wire::RemoteBuffer describe(uint64_t address, const gpu::Span& memory) const {
    wire::RemoteBuffer buffer{address, memory.size, memory.on_host() ? 0U : 1U};
    std::memcpy(buffer.access.data(), this, sizeof *this);
    return buffer;
  }

  uint16_t rails = 0;
  uint16_t first_rail = 0;
  std::array<uint32_t, kMaxRails> rkeys{};
};
static_assert(sizeof(PackedRkeys) <= sizeof(wire::RemoteBuffer::access));

}  // namespace xe::ib
