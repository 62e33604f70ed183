// The connection manager's messages. They are named after the InfiniBand CM's but have their own
// layout, which docs/design/verbs-transport.md gives.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "transport/ib/route.hpp"
#include "wire/address.hpp"

namespace xe::ib {

// The largest QP number or packet sequence number (PSN).
constexpr uint32_t kMax24Bit = 0xffffff;

// The type of a CM message.
enum class CmType : uint8_t {
  // Reject: the connection is refused, or has ended.
  rej = 0,
  // Request: the sender does not know the receiver's QPs yet.
  req = 1,
  // Reply: the sender has connected its QPs to the receiver's, and can receive.
  rep = 2,
  // Ready to use: the sender also knows that the receiver has connected its QPs.
  rtu = 3,
  // The sender has waited for the receiver's software, and asks for its service thread.
  wake = 4,
  // Asks whether a path works. The answer is ALIVE, on the same path.
  probe = 5,
  alive = 6,
  // The sender cannot take a REQ yet. The timeout starts again.
  busy = 7,
  // The sender has no QP for the receiver now, and wants none. The answer is CLOSED.
  close = 8,
  closed = 9,
};

// Why a REJ was sent.
enum class RejectReason : uint8_t {
  none = 0,
  // The two sides speak different wire versions.
  version = 1,
  // No such endpoint is here, or the token is wrong.
  unknown_endpoint = 2,
  // The sender could not create or connect its QPs.
  no_resources = 3,
  // The sender has dropped the connection, perhaps with packets undelivered.
  aborted = 4,
  // The sender has closed in good order: every packet that it sent has arrived.
  closed = 5,
};

// Names an endpoint. The token is a random number that only holders of its address know.
struct Identity {
  uint64_t endpoint = 0;
  uint64_t token = 0;

  bool operator==(const Identity&) const = default;
};

inline Identity identity(const wire::Address& address) { return {address.endpoint, address.token}; }

// Starts every CM message, and is the whole of those with no body. Its layout is the same in every
// wire version, so that any two versions can reject each other.
struct CmHeader {
  Path path_of_receiver() const { return {to_rail, from_rail}; }

  uint8_t magic = wire::kMagic;
  uint8_t version = wire::kVersion;
  CmType type = CmType::rej;
  RejectReason reason = RejectReason::none;
  uint8_t from_rail = 0;
  uint8_t to_rail = 0;
  uint16_t reserved = 0;
  Identity to;
  Identity from;
};
static_assert(sizeof(CmHeader) == 40);

// What a peer needs, beside the rail, in order to connect to one RC QP.
struct QpId {
  uint32_t qp_num = 0;
  uint32_t first_psn = 0;

  bool operator==(const QpId&) const = default;
};

// Checks the ranges of what a peer has sent.
bool is_valid(const QpId& qp);

// The sender's side of a connection.
struct ConnectionInfo {
  uint32_t generation = 0;       // That of its main QP.
  uint32_t peer_generation = 0;  // The last of the receiver's that it has connected to.
  // How many packets it had received on all its earlier QPs. The count wraps around.
  uint32_t packets_received = 0;
  // How many packets the QP has room for at first, or zero if it has an SRQ.
  uint32_t credits = 0;
  QpId qp;
  uint32_t reserved = 0;
  RailList rails;
};

constexpr bool has_body(CmType type) {
  return type == CmType::req || type == CmType::rep || type == CmType::rtu || type == CmType::close;
}

struct CmMessage {
  CmHeader header;
  wire::Address sender;
  ConnectionInfo info;

  // Returns the message as it is sent.
  Bytes bytes() const {
    return bytes_at(this, has_body(header.type) ? sizeof *this : sizeof header);
  }
};
static_assert(sizeof(CmMessage) == 240, "no padding, and within the smallest MTU");

// Parses a datagram. Returns nullopt if it is not a CM message or has a field out of range. For a
// message with no body or of another wire version, only the header is filled in.
std::optional<CmMessage> parse_cm_message(Bytes bytes);

// Checks that a message is for the endpoint `self` and in its wire version. Returns the reason to
// reject it, or `none`. A REJ of any version passes.
RejectReason check_recipient(const CmHeader& header, const Identity& self);

CmMessage make_reject(const Identity& to, const Identity& from, RejectReason why);

// Returns the error to report for a connection that has received this REJ.
Error explain_reject(const CmHeader& reject);

}  // namespace xe::ib
