#include "transport/ib/handshake.hpp"

namespace xe::ib {
namespace {

constexpr std::chrono::milliseconds kFirstPause{20};  // And up to as much again.
constexpr std::chrono::milliseconds kLastDoubled{500};

}  // namespace

Handshake::Handshake(Clock::time_point now, std::chrono::milliseconds timeout, uint64_t seed)
    : deadline_(now + timeout),
      repeat_at_(now),
      pause_(kFirstPause + std::chrono::milliseconds(seed % kFirstPause.count())) {}

Handshake::Step Handshake::on_time(Clock::time_point now) {
  Step step;
  if (!under_way()) return step;
  if (now >= deadline_) {
    state_ = State::ended;
    step.ended = true;
  } else if (now >= repeat_at_) {
    step.send = state_ == State::calling ? Stage::request : Stage::reply;
    back_off(now);
  }
  return step;
}

Handshake::Step Handshake::on_greeting(Stage stage, Clock::time_point now) {
  Step step;
  if (state_ == State::ended) {
    if (stage != Stage::refusal) step.send = Stage::refusal;
    return step;
  }
  if (stage == Stage::refusal) {
    state_ = State::ended;
    step.ended = true;
    return step;
  }
  if (state_ == State::calling) {
    if (stage == Stage::ready) return step;  // We have sent no reply for it to answer.
    state_ = State::joined;
    step.join = true;
    back_off(now);
  }
  if (stage != Stage::request) step.opened = on_packet().opened;
  if (stage != Stage::ready) step.send = stage == Stage::request ? Stage::reply : Stage::ready;
  return step;
}

Handshake::Step Handshake::on_packet() {
  Step step;
  step.opened = state_ == State::joined;
  if (step.opened) state_ = State::open;
  return step;
}

void Handshake::back_off(Clock::time_point now) {
  repeat_at_ = now + pause_;
  if (pause_ <= kLastDoubled) pause_ *= 2;
}

}  // namespace xe::ib
