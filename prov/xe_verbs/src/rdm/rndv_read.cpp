// How the receiver of a rendezvous reads a remote buffer. It reads straight into the application's
// memory where it can, otherwise into a bounce buffer on the device, and otherwise into one on the
// host. If the remote buffer itself cannot be read, it refuses the fragment.
#include <algorithm>

#include "gpu/device_allocation.hpp"
#include "gpu/query_pointer.hpp"
#include "rdm/rx_op.hpp"
#include "util/settings.hpp"
#include "util/staging_reason.hpp"

namespace xe::rdm {

using transport::ReadStart;
using wire::FragMode;

void RxOp::Step::finished(const Status& status) {
  state = arrived;
  op.peer().ep().transfer_ended();
  if (!status && status.error().code == transport::kInterrupted) {
    frag->is_stale = true;
    bounce.reset();
  } else if (!status) {
    op.set_error(status.error());
  }
  op.advance();
}

// Starts every read that can start now, in all the open fragments.
void RxOp::start_reads() {
  for (Frag& frag : frags_) {
    while (!is_failing() && frag.buffer && frag.begun < frag.size && !frag.is_refused()) {
      const auto progress = begin_step(frag);
      if (!progress) set_error(progress.error());
      if (progress != Progress::done) break;
    }
  }
}

// Tries to start a Step for the fragment's next bytes. It starts a read, or chooses the next kind
// of bounce buffer for the next try, or refuses the fragment. All three return Progress::done, and
// the caller repeats it until the fragment is covered or refused, or the result is
// Progress::blocked.
Result<Progress> RxOp::begin_step(Frag& frag) {
  // Steps are limited because each read into mapped virtual memory holds a descriptor and an MR.
  constexpr size_t kMaxOpenSteps = 128;
  if (steps_.size() >= kMaxOpenSteps) {
    schedule();
    return Progress::blocked;
  }
  const uint64_t offset = frag.offset + frag.begun;
  gpu::Span destination = gpu::first_mapping(memory_.run_at(offset, SIZE_MAX));
  const std::byte* end = destination.address + destination.size;
  destination.size = std::min(destination.size, frag.size - frag.begun);
  // The end address identifies the destination segment. A new one starts with no bounce buffer.
  if (end != bounce_iov_end_) {
    bounce_iov_end_ = end;
    bounce_kind_ = BounceKind::none;
    if (!destination.on_host() && settings().staging == Staging::always) {
      bounce_kind_ = BounceKind::host_bounce;
      staging_reason_ = text_of(StagingReason::forced);
    }
  }

  // If the sender staged the data in a shared segment (a memfd), the GPU copies straight from that.
  // This side then takes no bounce buffer, but counts the bytes as if it had one on the host.
  const bool from_segment = frag.buffer->in_segment && peer().is_local() && !destination.on_host();

  BounceCredits::Credit credit;
  Bounce bounce;
  if (bounce_kind_ != BounceKind::none && !from_segment) {
    credit = peer().rx_bounce_credits().take(*this);
    if (!credit) return Progress::blocked;
    destination.size = std::min<size_t>(destination.size, settings().chunk_size);
    gpu::Device* device =
        bounce_kind_ == BounceKind::device_bounce ? destination.allocation->device() : nullptr;
    auto taken = peer().ep().domain().bounce_pool().take(device, destination.size);
    if (!taken && device == nullptr) return fail(taken);
    if (!taken) {
      bounce_kind_ = BounceKind::host_bounce;
      staging_reason_ = taken.error().cause;
      return Progress::done;
    }
    bounce = std::move(*taken);
  }
  Step& step = steps_.emplace_back(*this, &frag, offset);
  ++frag.steps;
  step.credit = std::move(credit);
  step.bounce = std::move(bounce);
  auto begun =
      begin_read(frag, step, from_segment ? BounceKind::host_bounce : bounce_kind_, destination);
  if (step.size == 0) {
    steps_.pop_back();
    --frag.steps;
  }
  return begun;
}

// Asks the transport for the read, and acts on a refusal. It sets `step.size` only if the read has
// started, which tells the caller whether to keep the step.
Result<Progress> RxOp::begin_read(Frag& frag, Step& step, BounceKind kind,
                                  const gpu::Span& destination) {
  const gpu::Span into = step.bounce ? step.bounce.span() : destination;
  const ReadStart start = peer().channel()->read(*frag.buffer, frag.begun, into, step);
  switch (start.outcome) {
    case ReadStart::started:
    case ReadStart::done:
      if (start.outcome == ReadStart::started) {
        step.state = Step::reading;
        peer().ep().transfer_started();
      }
      step.size = destination.size;
      frag.begun += destination.size;
      return admit_bounce(frag, kind, destination).map([] { return Progress::done; });
    case ReadStart::busy:
      schedule();
      return Progress::blocked;
    case ReadStart::stale_source:
      frag.is_stale = true;
      return Progress::done;
    case ReadStart::bad_source:
      frag.refusal = frag.buffer->on_device ? FragMode::host_buffer : FragMode::stream;
      frag.reason = start.why.cause;
      return Progress::done;
    case ReadStart::bad_destination:
      break;
  }
  if (kind == BounceKind::host_bounce) {
    frag.refusal = FragMode::stream;
    frag.reason = start.why.cause;
    return Progress::done;
  }
  // Within a node a destination is refused only when the source is host memory, and a device bounce
  // buffer would then be refused too.
  const bool may_bounce_on_device = kind == BounceKind::none && !destination.on_host() &&
                                    destination.allocation->device() != nullptr &&
                                    !peer().is_local();
  bounce_kind_ = may_bounce_on_device ? BounceKind::device_bounce : BounceKind::host_bounce;
  staging_reason_ = start.why.cause;
  return Progress::done;
}

// Counts bytes that pass through a bounce buffer, and fails if they are staged and staging is
// forbidden. Two cases do not count as staging, because they had no direct path to lose: bytes from
// the application's host memory on this node, and messages that would fit one packet.
Status RxOp::admit_bounce(const Frag& frag, BounceKind kind, const gpu::Span& destination) {
  if (kind == BounceKind::device_bounce) count(Counter::device_bounce_bytes, destination.size);
  if (kind != BounceKind::host_bounce || destination.on_host() || wanted_ <= wire::kEagerLimit) {
    return {};
  }
  if (frag.staged && settings().staging != Staging::always && peer().is_local()) {
    return peer().ep().admit_staging(destination.size, text_of(StagingReason::sender_staged));
  }
  const bool from_device = frag.staged || (frag.buffer && frag.buffer->on_device);
  return from_device || !peer().is_local()
             ? peer().ep().admit_staging(destination.size, staging_reason_)
             : Status();
}

}  // namespace xe::rdm
