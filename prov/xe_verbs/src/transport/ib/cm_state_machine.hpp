// One side of the connection manager's handshake with one peer. It does no I/O and reads no clock:
// each input returns the actions that the caller must take.
//
// Each side has one set of QPs for the peer, and every REQ, REP and RTU describes it. So crossing
// REQs need no tie-break, a duplicate gets the same answer, and an endpoint can connect to itself.
// A side sends packets only once it knows that the other can receive them.
#pragma once

#include <chrono>
#include <optional>

#include "transport/ib/cm_message.hpp"
#include "util/async_thread.hpp"

namespace xe::ib {

class CmStateMachine {
 public:
  enum class State {
    // We do not know the peer's QPs yet. The passive side also starts here, and leaves as it
    // handles the REQ.
    req_sent,
    // Our QPs are connected and can receive. The peer's may not be yet.
    rep_sent,
    established,
    disconnected,
  };

  // The actions that the caller must take, in the order of the fields.
  struct Step {
    // Connect our QPs to those that the message describes.
    bool connect = false;
    std::optional<CmType> send;
    bool established = false;
    bool disconnected = false;
  };

  // `seed` varies the retransmission interval, so that peers that started together do not
  // retransmit together.
  CmStateMachine(Clock::time_point now, std::chrono::milliseconds timeout, uint64_t seed);

  // Advances the timer. It sends the first REQ, retransmits the last REQ or REP with exponential
  // back-off, and disconnects at the timeout.
  Step on_timer(Clock::time_point now);

  // Handles a CM message from the peer.
  Step on_message(CmType type, Clock::time_point now);

  // Handles a packet on the RC QP. It proves that the peer is connected, just as an RTU does.
  Step on_packet();

  // Ends the connection. Every later message but a REJ is answered with a REJ.
  void disconnect() { state_ = State::disconnected; }

  State state() const { return state_; }
  bool in_progress() const { return state_ < State::established; }

 private:
  void back_off(Clock::time_point now);

  State state_ = State::req_sent;
  Clock::time_point deadline_;
  Clock::time_point retransmit_at_;
  std::chrono::milliseconds interval_;
};

}  // namespace xe::ib
