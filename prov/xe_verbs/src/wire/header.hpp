// The fixed header of every packet. Links carry it without reading it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace xe::wire {

enum class Type : uint8_t;  // See packets.hpp.

struct Header {
  Type type{};
  uint8_t flags = 0;
  uint16_t route = 0;
  uint32_t id = 0;
  uint64_t tag = 0;
  uint64_t data = 0;
};
static_assert(sizeof(Header) == 24);

// The largest message that every link carries in one packet.
constexpr size_t kEagerLimit = 8192;

// What every link must carry behind a header: such a message, a packet body and a checksum.
constexpr size_t kMinPayloadLimit = kEagerLimit + 192;

}  // namespace xe::wire
