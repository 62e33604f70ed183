// The transport's own packets on a main QP. Each is shorter than a wire::Header, and its length
// says what it is: none for a DREQ, four bytes for a credit, and 20 for a ControlPacket.
#pragma once

#include <array>
#include <cstdint>

#include "wire/header.hpp"

namespace xe::ib {

// Lets the peer send this many more packets. It concerns only the present QP, so it is neither
// counted nor sent again after a reconnection.
using CreditPacket = uint32_t;

// It arrives exactly once and in order, like a packet of the protocol.
struct ControlPacket {
  enum class Kind : uint16_t {
    // The values are the number and first PSN of a QP for reads on the rail at `position`.
    rail_offer,
    // They are those of the answering QP, or zero, and then the offered ones again.
    rail_answer,
    // The sender's RMA QPs have broken, and it asks how far the responders had come.
    psn_query,
    // The values are the next PSN that each responder expected, or kUnknownPsn.
    psn_report,
  };

  Kind kind{};
  uint16_t position = 0;
  std::array<uint32_t, 4> values{};
};
static_assert(sizeof(ControlPacket) < sizeof(wire::Header));

constexpr uint32_t kUnknownPsn = UINT32_MAX;

class ControlSender {
 public:
  // Queues the packet if it cannot be sent at once, and wakes the peer if it must answer.
  virtual void send_control(const ControlPacket& packet) = 0;

 protected:
  ~ControlSender() = default;
};

}  // namespace xe::ib
