// The receiving side of the rendezvous protocol. If the RTS names a remote buffer, the receiver
// reads it and sends FIN. If it names none, or the buffer cannot be read from here, the receiver
// sends CTS and takes the payload in fragments, each of which is read or streamed.
#include <algorithm>

#include "rdm/rx_op.hpp"

#include "util/staging_reason.hpp"

namespace xe::rdm {

using wire::FragMode;
using wire::Type;

void RxOp::on_rts(const wire::Header& header, Bytes body) {
  // An unexpected RTS can be matched long after its sender has gone.
  if (const auto& lost = peer().error()) return abort(*lost);
  remaining_ = wanted_;
  wants_fin_ack_ = header.flags & wire::kWantsFinAck;
  const wire::RemoteBuffer buffer = take<wire::Rts>(body).value_or(wire::Rts{}).buffer;
  if (buffer.size == 0) return send_cts(FragMode::any_buffer, {});
  state_ = State::reading_rts;
  Frag& frag = frags_.emplace_back();
  frag.size = wanted_;
  frag.buffer = buffer;
  advance();
}

// Asks for the payload in fragments. `reason` says why `frag_mode` is restricted, if it is.
void RxOp::send_cts(FragMode frag_mode, const std::string& reason) {
  state_ = State::receiving_frags;
  peer().send_ctrl({Type::cts, 0, static_cast<uint16_t>(frag_mode), tx_id_, id(), wanted_}, {},
                   wire::text_payload(reason));
}

// Opens a fragment. Returns false if it lies outside what the CTS asked for.
bool RxOp::on_frag(const wire::Header& header, Bytes payload) {
  if (header.tag + header.data > wanted_ || header.data > remaining_) return false;
  Frag& frag = frags_.emplace_back();
  frag.offset = header.tag;
  frag.size = header.data;
  frag.staged = header.flags & wire::kStaged;
  frag.buffer = take<wire::RemoteBuffer>(payload);
  if (frag.buffer || memory_.part(frag.offset, frag.size).on_host()) return true;

  // A stream into device memory is collected on the host and then copied in one go. The limit
  // keeps a peer from making this process allocate any amount.
  constexpr size_t kMaxStreamedFrag = 64 * kMiB;
  if (frag.size > kMaxStreamedFrag) return false;
  staging_reason_ = text_of(StagingReason::sender_streams);
  const gpu::Span destination{nullptr, frag.size, gpu::Kind::device, nullptr};
  auto bounce = admit_bounce(frag, BounceKind::host_bounce, destination).and_then([&] {
    return peer().ep().domain().bounce_pool().take(nullptr, frag.size);
  });
  if (bounce) {
    frag.assembly = std::move(*bounce);
  } else {
    set_error(bounce.error());
  }
  return true;
}

// Stores the next bytes of a streamed fragment. Returns false if no open fragment expects them.
bool RxOp::on_frag_data(const wire::Header& header, Bytes payload) {
  const auto frag = std::find_if(frags_.begin(), frags_.end(), [&](const Frag& candidate) {
    return candidate.offset == header.tag && !candidate.buffer;
  });
  if (frag == frags_.end() || payload.size() > frag->size - frag->begun) return false;
  if (frag->assembly) {
    copy_bytes(frag->assembly.data() + frag->begun, payload.data(), payload.size());
  } else {
    memory_.part(frag->offset + frag->begun, payload.size()).scatter(payload.data());
  }
  frag->begun += payload.size();
  if (frag->begun == frag->size && frag->assembly) {
    queue_copy_out(&*frag, frag->offset, std::move(frag->assembly));
  }
  return true;
}

// Answers a fragment that is in place or was refused, and returns whether it can be forgotten. The
// last fragment gets no FRAG_ACK, because the FIN follows at once.
bool RxOp::close_if_done(Frag& frag) {
  if (frag.steps != 0 || (!frag.is_refused() && frag.begun < frag.size)) return false;
  if (!frag.is_refused()) remaining_ -= frag.size;
  if (state_ == State::reading_rts) {
    if (frag.is_refused()) send_cts(frag.refusal, frag.reason);
  } else if (remaining_ != 0) {
    peer().send_ctrl({Type::frag_ack, 0, static_cast<uint16_t>(frag.refusal), tx_id_, frag.offset,
                      frag.is_stale},
                     {}, wire::text_payload(frag.reason));
  }
  return true;
}

}  // namespace xe::rdm
