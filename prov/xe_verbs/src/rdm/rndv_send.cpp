// The sending side of the rendezvous protocol. The sender sends an RTS, which names the payload as
// a remote buffer where it can, and waits for FIN. If a CTS comes instead, it sends the payload in
// fragments, each by the most direct way that works: a remote buffer in the application's memory, a
// remote buffer in a bounce buffer, or a stream of FRAG_DATA packets.
#include <algorithm>

#include "gpu/device_allocation.hpp"
#include "gpu/query_pointer.hpp"
#include "rdm/tx_op.hpp"
#include "util/settings.hpp"
#include "util/staging_reason.hpp"

namespace xe::rdm {

using wire::FragMode;
using wire::Type;

TxOp::SendResult TxOp::send_rts(wire::Header header, Bytes body) {
  const size_t size = memory_.size();
  // The grant is asked for once, however often the RTS has to be retried. If it fails, the RTS
  // names no buffer and the receiver answers with a CTS. The error is dropped, as cut_frag() asks
  // again.
  if (state_ == State::idle) {
    state_ = State::rts_ready;
    if (memory_.segments().size() == 1 && is_worth_remote_read(size) &&
        size <= transport::kMaxRemoteBuffer) {
      if (auto grant = grant_read(memory_.segments()[0])) rts_grant_ = std::move(*grant);
    }
  }
  header.flags |= wire::kRts;
  const wire::Rts rts{size, rts_grant_ ? rts_grant_->buffer : wire::RemoteBuffer{}};
  // With checksums there is no grant.
  const bool sent = rts_grant_ ? peer().channel()->send_offer(header, body, bytes_of(rts),
                                                              rts.buffer, memory_.segments()[0])
                               : peer().try_send(header, body, bytes_of(rts));
  if (!sent) return SendResult::try_again;
  state_ = State::rts_sent;
  eager_copy_.reset();
  return SendResult::sent;
}

// Remote buffers that the receiver already knows stay readable until its FIN arrives. Revoking one
// under an RDMA read in flight would break the QP.
void TxOp::abort(const Error& why) {
  if (state_ == State::aborting) return;
  state_ = State::aborting;
  result_ = Failure(why);
  // The memory may be a region that is being closed.
  if (rts_grant_) rts_grant_->cpu_access.reset();
  if (frags_) {
    frags_->unsent.clear();
    frags_->open.remove_if([](const Frag& frag) { return frag.state != Frag::sent; });
    for (Frag& frag : frags_->open) {
      if (frag.grant) frag.grant->cpu_access.reset();
    }
  }
  const wire::Header header{
      .type = Type::abort, .id = rx_id_, .data = static_cast<uint64_t>(why.code)};
  peer().send_ctrl(header, {}, wire::text_payload(why.cause));
}

// Starts sending fragments. The CTS may ask for fewer bytes than the RTS offered, if the receive
// buffer is smaller.
bool TxOp::on_cts(const wire::Header& header, Bytes payload) {
  if (header.data == 0 || header.data > memory_.size()) return false;
  // A first CTS may have crossed the ABORT on the wire.
  if (state_ == State::aborting) return frags_ == nullptr;
  if (state_ != State::rts_sent) return false;
  state_ = State::sending_frags;
  rx_id_ = static_cast<uint32_t>(header.tag);
  rts_grant_.reset();
  frags_ = std::make_unique<FragQueue>();
  frags_->unsent.push_back({0, header.data});
  restrict_frag_mode(static_cast<FragMode>(header.frag_mode), wire::carried_text(payload));
  if (!is_worth_remote_read(memory_.size())) restrict_frag_mode(FragMode::stream, {});
  advance();
  return true;
}

// Releases an acknowledged fragment, or sends a refused one again in the way that the receiver
// asks.
bool TxOp::on_frag_ack(const wire::Header& header, Bytes payload) {
  if (!frags_) return has_result();
  auto& open = frags_->open;
  const auto frag = std::find_if(open.begin(), open.end(), [&](const Frag& candidate) {
    return candidate.range.offset == header.tag && candidate.state == Frag::sent;
  });
  if (frag == open.end()) return false;
  const auto frag_mode = static_cast<FragMode>(header.frag_mode);
  const bool refused =
      (frag_mode != FragMode::any_buffer || header.data != 0) && state_ == State::sending_frags;
  if (refused && !frag->grant) return false;
  if (refused) restrict_frag_mode(frag_mode, wire::carried_text(payload));
  // A staged fragment is in a host bounce buffer already, and is streamed from there.
  if (refused && frag->staged) {
    frag->grant.reset();
    frag->state = Frag::streaming;
  } else {
    if (refused) frags_->unsent.push_back(frag->range);
    open.erase(frag);
  }
  schedule();
  return true;
}

// Moves to a less direct way of sending fragments. A transfer never moves back.
void TxOp::restrict_frag_mode(FragMode frag_mode, std::string reason) {
  if (frag_mode <= frags_->frag_mode) return;
  // The first refusal is the one that made staging necessary.
  if (frags_->reason.empty()) frags_->reason = std::move(reason);
  frags_->frag_mode = frag_mode;
}

// Cuts as many new fragments as the limits allow, and then moves each open one on.
void TxOp::advance() {
  if (state_ != State::sending_frags) return;
  constexpr size_t kMaxOpenFrags = 64;
  auto& unsent = frags_->unsent;
  while (!unsent.empty() && frags_->open.size() < kMaxOpenFrags) {
    const auto cut = cut_frag(unsent.back());
    if (!cut) return abort(cut.error());
    if (*cut == Progress::blocked) break;
    if (unsent.back().size == 0) unsent.pop_back();
  }
  for (Frag& frag : frags_->open) {
    if (const auto advanced = advance_frag(frag); !advanced) return abort(advanced.error());
    if (frag.state != Frag::sent) schedule();
  }
}

// Makes `span` readable by the peer, unless the settings or an earlier refusal forbid it. The cause
// of a failure becomes the reason for staging, if the data is then staged.
Result<transport::ReadGrant> TxOp::grant_read(const gpu::Span& span,
                                              const std::optional<gpu::SharedHandle>& segment) {
  if (settings().checksum) return fail(FI_EPERM, StagingReason::checksum_on);
  if (!span.on_host() && settings().staging == Staging::always) {
    return fail(FI_EPERM, StagingReason::forced);
  }
  // This is the most restrictive mode that still allows a remote buffer in this kind of memory.
  const FragMode strictest_mode = span.on_host() ? FragMode::host_buffer : FragMode::any_buffer;
  if (frags_ && frags_->frag_mode > strictest_mode) return fail(FI_EPERM, "{}", frags_->reason);
  transport::Channel& channel = *peer().channel();
  return segment ? channel.grant_segment_read(span, *segment) : channel.grant_read(span);
}

// Opens a fragment for the front of `range`, and shortens the range. Memory that the peer cannot
// read needs a bounce credit, and the call is blocked until one is free.
Result<Progress> TxOp::cut_frag(Range& range) {
  gpu::Span span = gpu::first_mapping(
      memory_.run_at(range.offset, std::min(range.size, transport::kMaxRemoteBuffer)));
  Frag frag;
  auto grant = grant_read(span);
  if (grant) {
    frag.grant = std::move(*grant);
  } else {
    frag.credit = peer().tx_bounce_credits().take(*this);
    if (!frag.credit) return Progress::blocked;
    span.size = std::min<size_t>(span.size, settings().chunk_size);
    if (span.on_host()) {
      frag.state = Frag::streaming;
    } else if (auto begun = begin_bounce(frag, span, grant.error().cause); !begun) {
      return fail(begun);
    }
  }
  frag.range = {range.offset, span.size};
  range = {range.offset + span.size, range.size - span.size};
  frags_->open.push_back(std::move(frag));
  return Progress::done;
}

// Starts copying device memory that the peer cannot read into a bounce buffer. It tries an
// exportable device buffer first, which works if only the application's allocation is at fault. If
// that cannot be allocated or granted, this fragment and all later ones are staged through the
// host. `reason` is why `span` could not be granted.
Status TxOp::begin_bounce(Frag& frag, const gpu::Span& span, std::string reason) {
  BouncePool& bounces = peer().ep().domain().bounce_pool();
  gpu::Device* device = span.allocation->device();
  const bool may_bounce_on_device = frags_->frag_mode == FragMode::any_buffer &&
                                    !settings().checksum && settings().staging != Staging::always;
  if (may_bounce_on_device && device != nullptr) {
    auto bounce = bounces.take(device, span.size);
    auto grant = bounce.and_then([this](const Bounce& taken) { return grant_read(taken.span()); });
    if (grant) {
      frag.bounce = std::move(*bounce);
      frag.grant = std::move(*grant);
      count(Counter::device_bounce_bytes, span.size);
      return frag.bounce.start_copy_in(Memory(span));
    }
    reason = grant.error().cause;
    restrict_frag_mode(FragMode::host_buffer, reason);
  }
  if (memory_.size() > wire::kEagerLimit) {
    if (auto admitted = peer().ep().admit_staging(span.size, reason); !admitted) return admitted;
    frag.staged = true;
  }
  // A peer on this node maps a shared bounce buffer and copies from it straight to its GPU, so the
  // CPU copies nothing.
  const bool shared = frag.staged && peer().is_local();
  auto bounce = bounces.take(nullptr, span.size, shared);
  if (!bounce && shared) bounce = bounces.take(nullptr, span.size);
  if (!bounce) return fail(bounce);
  frag.bounce = std::move(*bounce);
  if (auto grant = grant_read(frag.bounce.span(), frag.bounce.segment())) {
    frag.grant = std::move(*grant);
  }
  return frag.bounce.start_copy_in(Memory(span));
}

// Sends a fragment once its bounce buffer, if it has one, is full.
Status TxOp::advance_frag(Frag& frag) {
  if (frag.state == Frag::filling) {
    const auto filled = frag.bounce.done();
    if (!filled) return fail(filled);
    if (!*filled) return {};
    frag.state = Frag::streaming;
    if (frag.grant) send_frag_buffer(frag);
  }
  if (frag.state == Frag::streaming) send_frag_data(frag);
  return {};
}

wire::Header TxOp::frag_header(const Frag& frag) const {
  return {.type = Type::frag,
          .flags = frag.staged ? wire::kStaged : uint8_t{0},
          .id = rx_id_,
          .tag = frag.range.offset,
          .data = frag.range.size};
}

// Sends a FRAG that names a remote buffer for the receiver to read.
void TxOp::send_frag_buffer(Frag& frag) {
  peer().send_ctrl(frag_header(frag), {}, bytes_of(frag.grant->buffer));
  frag.state = Frag::sent;
}

// Sends a FRAG with no remote buffer and then the bytes themselves. It stops when the channel is
// full, and the next call resumes there.
void TxOp::send_frag_data(Frag& frag) {
  if (!frag.header_sent && !peer().try_send(frag_header(frag))) return;
  frag.header_sent = true;
  const std::byte* bytes =
      frag.bounce ? frag.bounce.data() : memory_.run_at(frag.range.offset, 1).address;
  const wire::Header header{.type = Type::frag_data, .id = rx_id_, .tag = frag.range.offset};
  while (frag.streamed < frag.range.size) {
    const size_t size = std::min(frag.range.size - frag.streamed, peer().eager_limit(true));
    if (!peer().try_send(header, {}, {bytes + frag.streamed, size})) return;
    frag.streamed += size;
  }
  count(Counter::stream_bytes, frag.range.size);
  frag.bounce.reset();
  frag.state = Frag::sent;
}

}  // namespace xe::rdm
