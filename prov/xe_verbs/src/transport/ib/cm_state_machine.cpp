// The transitions and the retransmission timer of the connection manager's handshake.
#include "transport/ib/cm_state_machine.hpp"

namespace xe::ib {
namespace {

// The first retransmission interval is between this and twice this.
constexpr std::chrono::milliseconds kFirstInterval{20};
// The interval doubles until it exceeds this.
constexpr std::chrono::milliseconds kLastDoubled{500};

}  // namespace

CmStateMachine::CmStateMachine(Clock::time_point now, std::chrono::milliseconds timeout,
                               uint64_t seed)
    : deadline_(now + timeout),
      retransmit_at_(now),
      interval_(kFirstInterval + std::chrono::milliseconds(seed % kFirstInterval.count())) {}

CmStateMachine::Step CmStateMachine::on_timer(Clock::time_point now) {
  Step step;
  if (!in_progress()) return step;
  if (now >= deadline_) {
    state_ = State::disconnected;
    step.disconnected = true;
  } else if (now >= retransmit_at_) {
    step.send = state_ == State::req_sent ? CmType::req : CmType::rep;
    back_off(now);
  }
  return step;
}

CmStateMachine::Step CmStateMachine::on_message(CmType type, Clock::time_point now) {
  Step step;
  if (state_ == State::disconnected) {
    if (type != CmType::rej) step.send = CmType::rej;
    return step;
  }
  if (type == CmType::rej) {
    state_ = State::disconnected;
    step.disconnected = true;
    return step;
  }
  if (state_ == State::req_sent) {
    // An RTU answers a REP, and we have sent none.
    if (type == CmType::rtu) return step;
    state_ = State::rep_sent;
    step.connect = true;
    back_off(now);
  }
  if (type != CmType::req) step.established = on_packet().established;
  if (type != CmType::rtu) step.send = type == CmType::req ? CmType::rep : CmType::rtu;
  return step;
}

CmStateMachine::Step CmStateMachine::on_packet() {
  Step step;
  step.established = state_ == State::rep_sent;
  if (step.established) state_ = State::established;
  return step;
}

void CmStateMachine::back_off(Clock::time_point now) {
  retransmit_at_ = now + interval_;
  if (interval_ <= kLastDoubled) interval_ *= 2;
}

}  // namespace xe::ib
