// One side of the handshake with one peer, as a pure state machine.
//
// Each side has one set of queue pairs for the peer, and every greeting carries it. So requests
// that cross need no tie-break, a repeated greeting gets the same answer, and an endpoint can call
// itself. A side sends packets only once it knows that the other can receive them.
#pragma once

#include <chrono>
#include <optional>

#include "transport/ib/greeting.hpp"
#include "util/async_thread.hpp"

namespace xe::ib {

class Handshake {
 public:
  enum class State {
    calling,  // We know nothing of the peer's queue pairs.
    joined,   // We can receive; the peer may not yet.
    open,
    ended,
  };

  // What the caller must do, in this order.
  struct Step {
    bool join = false;  // Join our queue pairs to those in the greeting.
    std::optional<Stage> send;
    bool opened = false;
    bool ended = false;
  };

  // `seed` spreads the retransmissions of peers that all started at once.
  Handshake(Clock::time_point now, std::chrono::milliseconds timeout, uint64_t seed);

  // Sends the first request, repeats the last greeting with back-off, and ends at the timeout.
  Step on_time(Clock::time_point now);

  Step on_greeting(Stage stage, Clock::time_point now);

  // A packet from the peer says as much as its `ready`.
  Step on_packet();

  // From here on, greetings are refused.
  void end() { state_ = State::ended; }

  State state() const { return state_; }
  bool under_way() const { return state_ < State::open; }

 private:
  void back_off(Clock::time_point now);

  State state_ = State::calling;
  Clock::time_point deadline_;
  Clock::time_point repeat_at_;
  std::chrono::milliseconds pause_;
};

}  // namespace xe::ib
