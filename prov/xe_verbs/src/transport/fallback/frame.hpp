// The messages that the fallback transport sends through its provider.
#pragma once

#include <algorithm>

#include "wire/address.hpp"
#include "wire/header.hpp"

namespace xe::fallback {

// Starts every message. Each direction of a channel numbers its frames from zero, because a
// provider may complete them out of order, or lose some when it reconnects by itself.
struct Frame {
  enum class Kind : uint8_t {
    hello,      // The first frame. A Hello follows.
    packet,     // A wire::Header and its payload follow.
    keepalive,  // It is answered with an echo.
    echo,
    closed,   // The sender has closed its endpoint.
    aborted,  // The sender has given the channel up.
    refused,  // It answers a hello for another endpoint, or with a wrong token, and has no number.
    offer,    // A Push, its head and a packet follow. Only a peer that wants pushes is sent one.
  };

  uint8_t magic = wire::kMagic;
  uint8_t version = wire::kVersion;
  Kind kind = Kind::hello;
  uint8_t wants_pushes = 0;
  uint32_t sequence = 0;
  uint64_t from = 0;   // The sender's endpoint id.
  uint64_t token = 0;  // The receiver's.
};
static_assert(sizeof(Frame) == 24);

struct Hello {
  wire::Address sender;
  uint64_t to = 0;  // The receiver's endpoint id.
};

// The bytes of a grant, sent unasked. The offer costs a segment in any case, so it carries their
// head. The rest follow as a tagged message of the provider.
struct Push {
  size_t head_size() const { return std::min<size_t>(size / 2, 8 * kKiB); }
  size_t rest_size() const { return size - head_size(); }

  uint64_t tag = 0;  // The grant's id.
  uint64_t size = 0;
};

// Above this size the round trip of a read is a small part of the time.
constexpr size_t kMaxPush = 2 * kMiB;

// A round trip costs far more than a copy here, so larger messages are eager than over verbs.
constexpr size_t kPayloadLimit = 64 * kKiB + (wire::kMinPayloadLimit - wire::kEagerLimit);
constexpr size_t kMaxFrame = sizeof(Frame) + sizeof(wire::Header) + kPayloadLimit;

}  // namespace xe::fallback
