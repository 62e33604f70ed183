// How a sink reads a window into memory of any kind.
#include <algorithm>

#include "gpu/device_allocation.hpp"
#include "gpu/query_pointer.hpp"
#include "rdm/sink.hpp"
#include "util/settings.hpp"

namespace xe::rdm {

using transport::ReadStart;
using wire::Route;

void Sink::Step::finished(const Status& status) {
  reading = false;
  --sink.peer().shop().reads;
  if (!status && !sink.failure_) sink.failure_ = status.error();
  sink.advance();
}

// Begins to read the piece's next bytes, or finds another way to. False if it must wait.
Result<bool> Sink::begin_step(Piece& piece) {
  // A read into a mapping of virtual memory holds that mapping's descriptor and registration.
  constexpr size_t kMaxOpenSteps = 128;
  if (steps_.size() >= kMaxOpenSteps) {
    schedule();
    return false;
  }
  const uint64_t offset = piece.offset + piece.begun;
  gpu::Span destination = gpu::first_mapping(memory_.run_at(offset, SIZE_MAX));
  const std::byte* end = destination.address + destination.size;
  destination.size = std::min(destination.size, piece.size - piece.begun);
  if (end != landing_for_) {
    landing_for_ = end;
    landing_ = Landing::direct;
    if (!destination.on_host() && settings().staging == Staging::always) {
      landing_ = Landing::host_bounce;
      landing_reason_ = "FI_XE_VERBS_STAGING=always";
    }
  }

  // The sender's shared chunk is the host bounce of both sides.
  const bool from_segment = piece.window->in_segment && peer().is_local() && !destination.on_host();

  Quota::Share share;
  Bounce bounce;
  if (landing_ != Landing::direct && !from_segment) {
    share = peer().sink_chunks.take(*this);
    if (!share) return false;
    destination.size = std::min<size_t>(destination.size, settings().chunk_size);
    gpu::Device* device =
        landing_ == Landing::device_bounce ? destination.allocation->device() : nullptr;
    auto taken = peer().shop().commons.bounces.take(device, destination.size);
    if (!taken && device == nullptr) return fail(taken);
    if (!taken) {
      landing_ = Landing::host_bounce;
      landing_reason_ = taken.error().cause;
      return true;
    }
    bounce = std::move(*taken);
  }
  Step& step = steps_.emplace_back(*this, &piece, offset);
  ++piece.steps;
  step.share = std::move(share);
  step.bounce = std::move(bounce);
  auto begun = begin_read(piece, step, from_segment ? Landing::host_bounce : landing_, destination);
  if (step.size == 0) {
    steps_.pop_back();
    --piece.steps;
  }
  return begun;
}

// Sets the step's size if the read has begun.
Result<bool> Sink::begin_read(Piece& piece, Step& step, Landing landing,
                              const gpu::Span& destination) {
  const gpu::Span into = step.bounce ? step.bounce.span() : destination;
  const ReadStart start = peer().channel()->read(*piece.window, piece.begun, into, step);
  switch (start.outcome) {
    case ReadStart::started:
    case ReadStart::done:
      step.reading = start.outcome == ReadStart::started;
      peer().shop().reads += step.reading;
      step.size = destination.size;
      piece.begun += destination.size;
      return account(piece, landing, destination).map([] { return true; });
    case ReadStart::busy:
      schedule();
      return false;
    case ReadStart::bad_source:
      piece.refusal = piece.window->on_device ? Route::host_window : Route::stream;
      piece.reason = start.why.cause;
      return true;
    case ReadStart::bad_destination:
      break;
  }
  if (landing == Landing::host_bounce) {
    piece.refusal = Route::stream;
    piece.reason = start.why.cause;
    return true;
  }
  // Within a node only a host window is refused, and the host is where its bytes must land.
  const bool may_bounce_on_device = landing == Landing::direct && !destination.on_host() &&
                                    destination.allocation->device() != nullptr &&
                                    !peer().is_local();
  landing_ = may_bounce_on_device ? Landing::device_bounce : Landing::host_bounce;
  landing_reason_ = start.why.cause;
  return true;
}

// Bytes that come from the application's host memory on this node, or in a message small enough
// for one packet, have lost no direct path by landing on the host: they are not staged.
Status Sink::account(const Piece& piece, Landing landing, const gpu::Span& destination) {
  if (landing == Landing::device_bounce) count(Counter::device_bounce_bytes, destination.size);
  if (landing != Landing::host_bounce || destination.on_host() || wanted_ <= wire::kEagerLimit) {
    return {};
  }
  if (piece.staged && settings().staging != Staging::always && peer().is_local()) {
    return admit_staging(destination.size, "the sender staged it");
  }
  const bool from_device = piece.staged || (piece.window && piece.window->on_device);
  return from_device || !peer().is_local() ? admit_staging(destination.size, landing_reason_)
                                           : Status();
}

// True once the step is over.
Result<bool> Sink::advance_step(Step& step) {
  if (step.reading) return false;
  if (!step.bounce || (failure_ && !step.emptying)) return true;
  if (!std::exchange(step.emptying, true)) {
    const auto started = step.bounce.start_empty(memory_.part(step.offset, step.size));
    if (!started) return fail(started);
  }
  auto done = step.bounce.done();
  if (done && !*done) schedule();
  return done;
}

}  // namespace xe::rdm
