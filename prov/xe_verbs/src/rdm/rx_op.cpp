// The parts of the receiving side that eager and rendezvous share: packet dispatch, copies out of
// bounce buffers, failure and completion.
#include "rdm/rx_op.hpp"

#include <algorithm>

namespace xe::rdm {

using wire::Type;

RxOp::RxOp(Peer& peer, Memory&& memory) : Request(peer), memory_(std::move(memory)) {}

void RxOp::begin(uint32_t tx_id, const wire::Header& header, Bytes body) {
  tx_id_ = tx_id;
  wanted_ = std::min<uint64_t>(wire::message_size(header, body), memory_.size());
  if (wanted_ == 0) return complete_if_done();
  if (header.flags & wire::kRts) return on_rts(header, body);
  receive_eager(body.first(wanted_));
}

bool RxOp::on_packet(const wire::Header& header, Bytes payload) {
  switch (header.type) {
    case Type::abort:
      abort(wire::carried_error(header, payload));
      return true;
    case Type::fin:
      if (state_ != State::wait_fin_ack) return false;
      complete(header.data == 0 ? Status() : Failure(wire::carried_error(header, payload)));
      return true;
    case Type::frag:
    case Type::frag_data:
      // The sender learns of a failure only from the FIN, so fragments may still be on their way.
      if (is_failing()) return true;
      if (state_ != State::receiving_frags) return false;
      if (!(header.type == Type::frag ? on_frag(header, payload) : on_frag_data(header, payload))) {
        return false;
      }
      advance();
      return true;
    default:
      return false;
  }
}

void RxOp::advance() {
  start_reads();
  steps_.remove_if([this](Step& step) {
    const auto progress = advance_step(step);
    if (!progress) set_error(progress.error());
    if (progress == Progress::blocked) return false;
    if (step.frag != nullptr) --step.frag->steps;
    return true;
  });
  if (!is_failing()) frags_.remove_if([this](Frag& frag) { return close_if_done(frag); });
  complete_if_done();
}

// Adds a step that copies a filled bounce buffer to `offset` in the application's memory.
void RxOp::queue_copy_out(Frag* frag, uint64_t offset, Bounce bounce) {
  Step& step = steps_.emplace_back(*this, frag, offset);
  step.size = bounce.bytes().size();
  step.bounce = std::move(bounce);
  if (frag != nullptr) ++frag->steps;
}

// Runs a step to its end, starting the copy out of its bounce buffer once the bytes are there.
// After a failure no new copy starts, but a running one is awaited.
Result<Progress> RxOp::advance_step(Step& step) {
  if (step.state == Step::reading) return Progress::blocked;
  if (step.state == Step::arrived) {
    if (!step.bounce || is_failing()) return Progress::done;
    step.state = Step::copying;
    const auto started = step.bounce.start_copy_out(memory_.part(step.offset, step.size));
    if (!started) return fail(started);
  }
  const auto copied = step.bounce.done();
  if (!copied) return fail(copied);
  if (*copied) return Progress::done;
  schedule();
  return Progress::blocked;
}

void RxOp::on_lost(const Error& why) {
  if (state_ != State::copying_eager) abort(why);
}

void RxOp::abort(const Error& why) {
  if (state_ == State::wait_fin_ack) return complete(Failure(why));
  set_error(why);
  complete_if_done();
}

// Enters the failing state. The first error is the one that is reported.
void RxOp::set_error(const Error& why) {
  if (is_failing() || state_ == State::done) return;
  state_ = State::failing;
  error_ = why;
}

// Sends the FIN once every byte is in place, or once a failed transfer has no step left.
void RxOp::complete_if_done() {
  if (state_ == State::wait_fin_ack || state_ == State::done) return;
  if (!steps_.empty() || (!is_failing() && remaining_ != 0)) return;
  const Status status = is_failing() ? Failure(error_) : Status();
  frags_.clear();
  peer().send_fin(tx_id_, status);
  if (wants_fin_ack_ && status) {
    state_ = State::wait_fin_ack;
  } else {
    complete(status);
  }
}

void RxOp::complete(const Status& status) {
  state_ = State::done;
  retire();
  on_complete(status);
}

}  // namespace xe::rdm
