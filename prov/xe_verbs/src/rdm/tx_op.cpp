// The parts of the sending side that eager and rendezvous share: packet dispatch and completion.
#include "rdm/tx_op.hpp"

namespace xe::rdm {

using wire::Type;

TxOp::TxOp(Peer& peer, Memory&& memory) : Request(peer), memory_(std::move(memory)) {}

bool TxOp::on_packet(const wire::Header& header, Bytes payload) {
  switch (header.type) {
    case Type::cts:
      return on_cts(header, payload);
    case Type::frag_ack:
      return on_frag_ack(header, payload);
    case Type::fin:
      // A failure on this side takes precedence over whatever the peer reports.
      if (has_result() && !result_) {
        complete(result_);
      } else {
        complete(header.data == 0 ? Status() : Failure(wire::carried_error(header, payload)));
      }
      return true;
    default:
      return false;
  }
}

void TxOp::on_lost(const Error& why) {
  // A zero-copy send that needs nothing more from the peer gets its result from the transport.
  if (state_ != State::zcopy_draining) complete(Failure(why));
}

void TxOp::complete(const Status& status) {
  if (state_ == State::zcopy_wait_fin || state_ == State::zcopy_draining) {
    state_ = State::zcopy_draining;
    result_ = status;
    return;
  }
  state_ = State::done;
  frags_.reset();
  rts_grant_.reset();
  eager_copy_.reset();
  retire();
  on_complete(status);
}

}  // namespace xe::rdm
