// The datagrams of the handshake. docs/verbs-link.md gives their layout.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "wire/address.hpp"

namespace xe::ib {

constexpr size_t kMaxRails = 4;
constexpr uint32_t kMax24Bit = 0xffffff;

// How much the sender knows.
enum class Stage : uint8_t {
  refusal = 0,
  request = 1,  // Nothing of the receiver's queue pairs.
  reply = 2,    // It has joined its own to them, and can receive.
  ready = 3,    // And it knows that the receiver has done the same.
};

enum class Refusal : uint8_t {
  none = 0,
  version = 1,
  stranger = 2,  // No such endpoint here, or not its token.
  no_resources = 3,
  gave_up = 4,
  closed = 5,  // In good order: every packet that it sent has arrived.
};

struct Identity {
  uint64_t endpoint = 0;
  uint64_t token = 0;

  bool operator==(const Identity&) const = default;
};

inline Identity identity(const wire::Address& address) { return {address.endpoint, address.token}; }

// Keeps its layout in every version, so that any two can refuse each other. A refusal is no more.
struct Envelope {
  uint8_t magic = wire::kMagic;
  uint8_t version = wire::kVersion;
  Stage stage = Stage::refusal;
  Refusal refusal = Refusal::none;
  uint32_t reserved = 0;
  Identity to;
  Identity from;
};
static_assert(sizeof(Envelope) == 40);

struct RailOffer {
  std::array<uint8_t, 16> gid{};
  uint32_t queue_pair = 0;
  uint32_t beacon_key = 0;
  uint16_t lid = 0;
  uint8_t mtu = 0;    // An ibv_mtu.
  uint8_t reads = 0;  // How many RDMA reads it answers at once.
};

// One side's half of a connection.
struct Offer {
  uint64_t beacon = 0;  // The address of a readable byte on the first rail.
  uint32_t first_sequence = 0;
  uint32_t rail_count = 0;
  std::array<RailOffer, kMaxRails> rails{};
};

struct Greeting {
  Envelope envelope;
  wire::Address sender;
  Offer offer;

  Bytes bytes() const {
    return bytes_at(this, envelope.stage == Stage::refusal ? sizeof envelope : sizeof *this);
  }
};
static_assert(sizeof(Greeting) == 224, "no padding, and within the smallest MTU");

// Nothing for what is not a greeting or has a field out of range. Of a refusal, and of another
// version's greeting, only the envelope is read.
std::optional<Greeting> parse_greeting(Bytes bytes);

// Why the endpoint `self` has nothing to do with this greeting, if that is so.
Refusal screen(const Envelope& envelope, const Identity& self);

Greeting make_refusal(const Identity& to, const Identity& from, Refusal why);

// What a refusal means to the side that gets it.
Error explain_refusal(const Envelope& refusal);

}  // namespace xe::ib
