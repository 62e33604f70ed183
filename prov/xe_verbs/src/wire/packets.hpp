// The packet types and bodies of the RDM protocol.
// docs/design/wire-protocol.md draws the exchanges.
#pragma once

#include <cstdint>
#include <optional>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "wire/header.hpp"
#include "wire/remote_buffer.hpp"

namespace xe::wire {

enum class Type : uint8_t {
  // These open an exchange. `id` is the sender's request, or zero if it awaits no answer.
  message = 1,  // Has a tag and CQ data. The body is the eager payload or an Rts.
  write,        // Has CQ data. The body is a Target, and then the eager payload or an Rts.
  read,         // The body is a Target.
  atomic,       // Has CQ data. The body is a Target, an AtomicCall, operands and comparands.
  credit,       // Returns `data` bytes of eager credit.

  // These continue an exchange. `id` is the recipient's request.
  reply,      // Answers a read or atomic with a payload or an Rts. `tag` is the replier's request.
  cts,        // Asks for `data` bytes in fragments. `tag` is the receiver's request.
  frag,       // Offers `data` bytes at offset `tag`, as a RemoteBuffer or, with no body, a stream.
  frag_data,  // Carries the next bytes of the streamed fragment at offset `tag`.
  frag_ack,   // Releases the fragment at offset `tag`. `frag_mode` or `data` asks for it again.
  abort,      // Says that the sender failed with error `data`. The body is the cause.
  fin,        // Ends the exchange with error `data`, or zero. The body is the cause.

  // These serve direct RMA, and name no request. In the first three, `tag` is a region's key.
  grant_request,  // The body is the transport's offer.
  grant,          // The body is a Grant, the transport's answer, and the cause of any refusal.
  revoke,         // Ends a grant or a refusal.
  write_notice,   // Reports a finished write, with its CQ data. The body is a Target.
  read_notice,    // Reports a finished read. The body is a Target.
};

// These are the bits of Header::flags. kTagged is also the index of the queue in which the message
// is matched.
constexpr uint8_t kTagged = 1;
constexpr uint8_t kHasData = 2;       // `data` is remote CQ data.
constexpr uint8_t kRts = 4;           // The body has an Rts in place of the payload.
constexpr uint8_t kStaged = 8;        // The fragment is device data staged through the host.
constexpr uint8_t kWantsFinAck = 32;  // The sender answers the receiver's FIN with its own.
// An RMA call with several ranges sends one operation for each. All but the last have this flag,
// and are not reported at the target. In the last, `tag` is the size of the others.
constexpr uint8_t kPartial = 1;
constexpr uint8_t kInOrder =
    64;  // The eager write is to be in place before the next packet is read.
// The payload is followed by eight bytes of checksum. A sender sets both bits and a receiver
// honours either, so that one flipped bit cannot turn the check off.
constexpr uint8_t kChecksummed = 16 | 128;

// Says how the sender may send fragments: as remote buffers in any memory, as remote buffers in
// host memory, or only as FRAG_DATA. A receiver's refusal only ever moves a transfer down this
// list.
enum class FragMode : uint16_t { any_buffer, host_buffer, stream };

// Payloads up to this size cost no eager credit, so an inject never waits for a match.
constexpr size_t kInjectLimit = 128;
constexpr size_t kMaxCause = 512;

// The request to send, which starts a rendezvous. `buffer` covers the whole payload, or has size
// zero if the receiver must ask for fragments.
struct Rts {
  uint64_t size = 0;
  RemoteBuffer buffer;
};

// The range of a registered region that an RMA or atomic addresses.
struct Target {
  uint64_t address = 0;
  uint64_t size = 0;
  uint64_t key = 0;
};

// Says whether and how the initiator may access a region directly.
struct Grant {
  // What the answer holds for, until it is revoked.
  enum Scope : uint16_t {
    region,
    one_access,    // No region has the key now.
    every_region,  // The target grants nothing, ever.
  };

  uint64_t base = 0;     // The address by which RMA calls name the first byte.
  uint64_t rights = 0;   // FI_REMOTE_READ and FI_REMOTE_WRITE, or zero for a refusal.
  uint64_t counted = 0;  // The same two bits: the accesses of which the target wants a notice.
  Scope scope = region;
  uint16_t reserved = 0;
  uint32_t answer_size = 0;
  RemoteBuffer buffer;
};
static_assert(sizeof(Grant) == 120);

struct AtomicCall {
  uint16_t operation = 0;  // enum fi_op
  uint16_t datatype = 0;   // enum fi_datatype
  uint32_t fetches = 0;
};

// Starts the payload of an atomic. The operands and any comparands follow.
struct AtomicRequest {
  Target target;
  AtomicCall call;
};
static_assert(sizeof(AtomicRequest) == sizeof(Target) + sizeof(AtomicCall));

// Verifies and strips any checksum, and checks everything that does not depend on the state of an
// exchange. The payload that it returns can be parsed with no further check of its length.
Result<Bytes> validate(const Header& header, Bytes payload);

// Computes the checksum of a packet whose header already has kChecksummed.
uint64_t packet_checksum(const Header& header, Bytes payload);

// Returns the size of the message, given a validated eager payload or Rts.
inline uint64_t message_size(const Header& header, Bytes payload) {
  return (header.flags & kRts) ? take<uint64_t>(payload).value_or(0) : payload.size();
}

// Returns the error that an ABORT or FIN carries.
Error carried_error(const Header& header, Bytes payload);

// Returns a peer's text with unprintable bytes replaced.
std::string carried_text(Bytes payload);

inline Bytes text_payload(const std::string& text) {
  return bytes_at(text.data(), std::min(text.size(), kMaxCause));
}

}  // namespace xe::wire
