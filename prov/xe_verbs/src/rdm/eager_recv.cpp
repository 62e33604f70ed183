// The receiving side of the eager protocol, for a payload that may need the copy engine. One that
// the CPU can store completes without a request, in Receiver::try_deliver_fast or Receiver::fill.
#include "rdm/rx_op.hpp"

namespace xe::rdm {

// The packet's memory belongs to the transport and is valid only during this call, so a payload
// that the CPU cannot store is first saved in a host bounce buffer.
void RxOp::receive_eager(Bytes payload) {
  state_ = State::copying_eager;
  memory_.count_eager(payload.size());
  if (!memory_.part(0, payload.size()).scatter(payload.data())) {
    auto bounce = peer().ep().domain().bounce_pool().take(nullptr, payload.size());
    if (!bounce) return abort(bounce.error());
    copy_bytes(bounce->data(), payload.data(), payload.size());
    queue_copy_out(nullptr, 0, std::move(*bounce));
  }
  advance();
}

}  // namespace xe::rdm
