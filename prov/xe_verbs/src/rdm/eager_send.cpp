// The sending side of the eager protocol, for sends that could not take Peer::try_send_eager: they
// are in device memory or in several segments, need a FIN, or had to wait.
#include "gpu/copy.hpp"
#include "rdm/tx_op.hpp"
#include "util/settings.hpp"

namespace xe::rdm {

void TxOp::start_eager_copy() {
  if (eager_copy_ || state_ == State::copy_failed || memory_.size() == 0) return;
  BouncePool& pool = peer().ep().domain().bounce_pool();
  const Status started = pool.take(nullptr, memory_.size()).and_then([this](Bounce bounce) {
    eager_copy_ = std::move(bounce);
    return eager_copy_.start_copy_in(memory_);
  });
  if (started) return;
  state_ = State::copy_failed;
  result_ = started;
}

// The payload is taken from the cheapest place that works: the application's host buffer, a copy
// that the CPU makes on the stack, device memory that the NIC gathers itself, or a bounce buffer.
TxOp::SendResult TxOp::send_eager(const wire::Header& header, Bytes body, bool awaits_fin) {
  std::array<std::byte, gpu::kMaxMappedRead> small;
  Bytes payload;
  const auto segments = memory_.segments();
  if (segments.size() == 1 && memory_.on_host()) {
    payload = {segments[0].address, segments[0].size};
  } else if (!eager_copy_ && memory_.size() <= small.size() && memory_.gather(small.data())) {
    payload = {small.data(), memory_.size()};
  } else {
    if (!eager_copy_ && segments.size() == 1 && body.empty() && !settings().checksum) {
      const Status sent = peer().channel()->send_zcopy(header, segments[0], *this);
      if (sent) {
        state_ = awaits_fin ? State::zcopy_wait_fin : State::zcopy_draining;
        result_ = {};
        peer().ep().count_eager_bytes(memory_.size());
        return SendResult::sent;
      }
      // Any other failure means that the transport cannot gather this memory.
      if (sent.error().code == FI_EAGAIN) return SendResult::try_again;
    }
    start_eager_copy();
    const auto copied = state_ == State::copy_failed ? fail(result_) : eager_copy_.done();
    if (!copied) {
      complete(fail(copied));
      return SendResult::failed;
    }
    if (!*copied) return SendResult::try_again;
    payload = eager_copy_.bytes();
  }
  if (!peer().try_send(header, body, payload)) return SendResult::try_again;
  state_ = State::eager_sent;
  peer().ep().count_eager_bytes(payload.size());
  memory_.count_eager();
  eager_copy_.reset();
  if (!awaits_fin) complete({});
  return SendResult::sent;
}

void TxOp::finished(const Status& status) {
  const bool awaits_fin = std::exchange(state_, State::eager_sent) == State::zcopy_wait_fin;
  if (!status) {
    complete(status);
  } else if (!awaits_fin) {
    complete(result_);
  }
}

}  // namespace xe::rdm
