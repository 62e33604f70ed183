// The fixed header of every packet. Transports carry it without interpreting it, and packets.hpp
// says what its fields mean in each type of packet.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace xe::wire {

enum class Type : uint8_t;  // See packets.hpp.

struct Header {
  Type type{};
  uint8_t flags = 0;
  uint16_t frag_mode = 0;
  uint32_t id = 0;
  uint64_t tag = 0;
  uint64_t data = 0;
};
static_assert(sizeof(Header) == 24);

// Returns the fields before the tag as one number, so that they can be compared at once.
inline uint64_t first_word(const Header& header) {
  uint64_t word = 0;
  std::memcpy(&word, &header, sizeof word);
  return word;
}

// The largest message that every transport carries in one packet.
constexpr size_t kEagerLimit = 8192;

// Every transport must carry this much behind a header: an eager message, a packet body and a
// checksum.
constexpr size_t kMinPayloadLimit = kEagerLimit + 192;

}  // namespace xe::wire
