// The packets of the protocol; docs/wire-protocol.md gives the exchanges.
#pragma once

#include <cstdint>
#include <optional>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "wire/header.hpp"
#include "wire/remote_buffer.hpp"

namespace xe::wire {

enum class Type : uint8_t {
  // These open an exchange. `id` is the opener's, or zero where it awaits no answer.
  message = 1,  // tag, data; the payload or an Announcement.
  write,        // data; a Target, then the payload or an Announcement.
  read,         // a Target.
  atomic,       // data; a Target, an AtomicCall, the operands, the comparands.
  credit,       // data: eager bytes consumed.

  // These continue one. `id` is the recipient's.
  reply,       // tag: the replier's id; the payload or an Announcement.
  pull,        // tag: the sink's id; data: bytes wanted; route; the reason for the route.
  piece,       // tag: offset; data: size; a RemoteBuffer, or nothing if the piece is streamed.
  stream,      // tag: the piece's offset; its next bytes.
  piece_done,  // tag: the piece's offset; route, if refused; the reason.
  abort,       // data: error number; the cause. From the source.
  finish,      // data: error number or zero; the cause. From the sink or target.
};

constexpr uint8_t kTagged = 1;  // Also the index of the queue that the message matches in.
constexpr uint8_t kHasData = 2;
constexpr uint8_t kAnnounced = 4;
constexpr uint8_t kStaged = 8;      // A piece of device data that is passing through the host.
constexpr uint8_t kConfirmed = 32;  // The source answers the sink's finish with one of its own.
// Eight bytes follow: the checksum of header and payload. A sender sets both bits and a receiver
// goes by either, so that one flipped bit cannot turn the check off.
constexpr uint8_t kChecksummed = 16 | 128;

// How the source may hand over pieces. A sink's refusal only ever moves it down this list.
enum class Route : uint16_t { any_window, host_window, stream };

// Payloads up to this size cost no eager credit, so an inject never waits for a match.
constexpr size_t kInjectLimit = 128;
constexpr size_t kMaxCause = 512;

// Stands in for a payload that waits at its source. A window of size zero is no offer.
struct Announcement {
  uint64_t size = 0;
  RemoteBuffer window;
};

struct Target {
  uint64_t address = 0;
  uint64_t size = 0;
  uint64_t key = 0;
};

struct AtomicCall {
  uint16_t operation = 0;  // enum fi_op
  uint16_t datatype = 0;   // enum fi_datatype
  uint32_t fetches = 0;
};

// Verifies and strips any checksum, and checks all that can be checked without knowing the state
// of an exchange. What passes can be taken apart with no further length check.
Result<Bytes> validate(const Header& header, Bytes payload);

// The checksum of a packet whose header already has kChecksummed.
uint64_t packet_checksum(const Header& header, Bytes payload);

// The size of the message that a validated payload holds or announces.
inline uint64_t carried_size(const Header& header, Bytes payload) {
  return (header.flags & kAnnounced) ? take<uint64_t>(payload).value_or(0) : payload.size();
}

// The error in an abort or finish packet.
Error carried_error(const Header& header, Bytes payload);

// A peer's text, made safe to print.
std::string carried_text(Bytes payload);

inline Bytes text_payload(const std::string& text) {
  return bytes_at(text.data(), std::min(text.size(), kMaxCause));
}

}  // namespace xe::wire
