// The transitions and the retransmission timer of the connection manager's protocol.
#include "transport/ib/cm_state_machine.hpp"

#include "transport/ib/cm_scheduler.hpp"

namespace xe::ib {
namespace {

using namespace std::chrono_literals;

// The first retransmission interval is between this and twice this.
constexpr auto kFirstInterval = 20ms;
// The interval doubles until it exceeds this.
constexpr auto kLastDoubled = 500ms;
// The other paths are probed after this much silence.
constexpr auto kProbeAfter = 500ms;
constexpr auto kFirstPathPatience = 250ms;

}  // namespace

CmStateMachine::CmStateMachine(CmScheduler& scheduler, bool leads, uint64_t seed)
    : scheduler_(scheduler),
      leads_(leads),
      first_interval_(kFirstInterval + std::chrono::milliseconds(seed % kFirstInterval.count())) {}

void CmStateMachine::set_state(State state) {
  const State before = std::exchange(state_, state);
  if (state != before) scheduler_.on_state_changed(*this, before);
}

// Enters a state that awaits an answer. The timeout runs from here, and not while it is queued.
void CmStateMachine::begin_wait(State state) {
  started_ = scheduler_.now();
  deadline_ = started_ + scheduler_.timeout();
  interval_ = first_interval_;
  retransmit_at_ = started_ + interval_;
  path_patience_ = kFirstPathPatience;
  other_path_.reset();
  set_state(state);
}

void CmStateMachine::request() {
  if (state_ == State::idle || state_ == State::closing) set_state(State::queued);
}

void CmStateMachine::check_peer() {
  if (state_ != State::idle) return;
  begin_wait(State::closing);
  retransmit();
}

void CmStateMachine::start_handshake() {
  begin_wait(State::req_sent);
  retransmit();
}

void CmStateMachine::on_drained(bool reconnects, bool failure) {
  if (state_ == State::disconnected) return;
  path_is_suspect_ = failure;
  set_state(State::idle);
  if (std::exchange(reconnects_, false) || reconnects) return request();
  check_peer();
}

void CmStateMachine::drain(bool reconnects) {
  reconnects_ = reconnects;
  set_state(State::draining);
  report(Event::drain, nullptr);
}

void CmStateMachine::on_timer() {
  const auto now = scheduler_.now();
  if (now >= deadline_) {
    const bool was_closing = state_ == State::closing;
    set_state(was_closing ? State::idle : State::disconnected);
    return report(was_closing ? Event::silent : Event::timed_out, nullptr);
  }
  if (now < retransmit_at_) return;
  if (other_path_ && !path_has_answered_) switch_path(*other_path_);
  if (awaits_answer()) retransmit();
}

// A QP belongs to one rail, so another path needs another QP.
void CmStateMachine::switch_path(Path path) {
  path_ = path;
  path_is_suspect_ = false;
  has_unconnected_qp_ = false;
  started_ = scheduler_.now();
  interval_ = first_interval_;
  path_patience_ *= 2;
  if (state_ == State::rep_sent) drain(true);
}

void CmStateMachine::retransmit() {
  const CmType type = state_ == State::req_sent   ? CmType::req
                      : state_ == State::rep_sent ? CmType::rep
                                                  : CmType::close;
  if ((type == CmType::req && !ensure_qp()) || !send(type, path_)) path_is_suspect_ = true;
  if (!awaits_answer()) return;
  path_has_answered_ = false;
  other_path_.reset();
  if (path_is_suspect_ || scheduler_.now() - started_ >= kProbeAfter) send_probes();
  retransmit_at_ = scheduler_.now() + interval_;
  if (interval_ <= kLastDoubled) interval_ *= 2;
}

bool CmStateMachine::ensure_qp() {
  if (has_unconnected_qp_) return true;
  has_unconnected_qp_ = create_qp();
  if (has_unconnected_qp_) ++generation_;
  return has_unconnected_qp_;
}

// The present path is given a little longer, since a busy peer answers its rails in any order.
void CmStateMachine::note_life(Path path) {
  if (path == path_) {
    path_has_answered_ = true;
  } else if (!other_path_) {
    other_path_ = path;
    if (!path_has_answered_) retransmit_at_ = scheduler_.now() + path_patience_;
  }
}

void CmStateMachine::on_message(const CmMessage& message) {
  const CmType type = message.header.type;
  const Path path = message.header.path_of_receiver();
  if (state_ == State::disconnected) {
    if (has_body(type)) send(CmType::rej, path);
    return;
  }
  if (type == CmType::rej) {
    set_state(State::disconnected);
    return report(Event::rejected, &message);
  }
  if (awaits_answer()) note_life(path);
  if (type == CmType::busy) deadline_ = scheduler_.now() + scheduler_.timeout();
  if (type == CmType::closed && state_ == State::closing) set_state(State::idle);
  if (!has_body(type) || message.info.generation < newest_seen_) return;
  newest_seen_ = message.info.generation;

  if (type == CmType::close) {
    send(CmType::closed, path);
    if (is_connected()) drain(false);
  }
  // A new REQ says as much as a CLOSE, and what the peer held here may be the room that it needs.
  if (type == CmType::close ||
      (type == CmType::req && message.info.generation > peer_generation_)) {
    report(Event::peer_closed, &message);
  }
  if (state_ == State::draining) {
    if (type == CmType::close || message.info.generation <= peer_generation_) return;
    reconnects_ = true;
    path_ = path;
    send(CmType::busy, path);
  } else if (is_connected()) {
    on_message_while_connected(message);
  } else {
    on_message_while_unconnected(message);
  }
}

void CmStateMachine::on_message_while_connected(const CmMessage& message) {
  const CmType type = message.header.type;
  // The peer has destroyed the QP that ours is connected to.
  if (message.info.generation > peer_generation_) {
    path_ = message.header.path_of_receiver();
    return drain(true);
  }
  if (type == CmType::req) {
    send(CmType::rep, path_);
  } else if (message.info.peer_generation == generation_) {
    if (type == CmType::rep) send(CmType::rtu, path_);
    on_packet();
  }
}

void CmStateMachine::on_message_while_unconnected(const CmMessage& message) {
  const CmType type = message.header.type;
  const Path path = message.header.path_of_receiver();
  const bool is_new = message.info.generation > peer_generation_;
  const bool names_our_qp = has_unconnected_qp_ && message.info.peer_generation == generation_;
  if (type == CmType::rep && names_our_qp && is_new) {
    if (!connect(message)) return;
    send(CmType::rtu, path_);
    return on_packet();
  }
  // The peer connected to our QP, and has since destroyed its own.
  if (names_our_qp && type != CmType::rtu) has_unconnected_qp_ = false;
  if (type == CmType::close || type == CmType::rtu) return;
  // The peer's QP can never be used. Our next REQ, or a CLOSE, makes it create another.
  if (type == CmType::rep || !is_new) {
    if (state_ != State::req_sent) send(CmType::close, path);
    return;
  }
  if (state_ == State::req_sent && path != path_ && leads_) return;
  if (state_ != State::req_sent) {
    if (!scheduler_.has_free_qp()) {
      // It takes its turn in the queue, in case the peer's retransmissions never find room.
      path_ = path;
      request();
      send(CmType::busy, path);
      return;
    }
    begin_wait(State::req_sent);
  }
  if (std::exchange(path_, path) != path) has_unconnected_qp_ = false;
  if (ensure_qp() && connect(message)) send(CmType::rep, path_);
}

bool CmStateMachine::connect(const CmMessage& message) {
  has_unconnected_qp_ = false;
  if (!connect_qp(message)) return false;
  peer_generation_ = message.info.generation;
  path_is_suspect_ = false;
  begin_wait(State::rep_sent);
  return true;
}

void CmStateMachine::on_packet() {
  if (state_ != State::rep_sent) return;
  set_state(State::established);
  report(Event::established, nullptr);
}

}  // namespace xe::ib
