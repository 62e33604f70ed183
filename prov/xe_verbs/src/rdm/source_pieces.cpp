// How a source cuts what the sink has pulled into pieces, and hands each over.
#include <algorithm>

#include "gpu/device_allocation.hpp"
#include "gpu/query_pointer.hpp"
#include "rdm/source.hpp"
#include "util/settings.hpp"

namespace xe::rdm {

using wire::Route;
using wire::Type;

bool Source::on_pull(const wire::Header& header, Bytes payload) {
  if (!announced_ || pieces_ || header.data == 0 || header.data > memory_.size()) return false;
  if (outcome_) return true;
  sink_ = static_cast<uint32_t>(header.tag);
  grant_.reset();
  pieces_ = std::make_unique<Pieces>();
  pieces_->unsent.push_back({0, header.data});
  narrow_route(static_cast<Route>(header.route), wire::carried_text(payload));
  if (memory_.size() <= wire::kEagerLimit) narrow_route(Route::stream, {});
  advance();
  return true;
}

bool Source::on_piece_done(const wire::Header& header, Bytes payload) {
  if (!pieces_) return outcome_.has_value();
  auto& open = pieces_->open;
  const auto piece = std::find_if(open.begin(), open.end(), [&](const Piece& candidate) {
    return candidate.range.offset == header.tag && candidate.state == Piece::handed_over;
  });
  if (piece == open.end()) return false;
  const auto route = static_cast<Route>(header.route);
  const bool refused = route != Route::any_window && !outcome_;
  if (refused && !piece->grant) return false;
  if (refused) narrow_route(route, wire::carried_text(payload));
  if (refused && piece->staged) {
    piece->grant.reset();
    piece->state = Piece::streaming;
  } else {
    if (refused) pieces_->unsent.push_back(piece->range);
    open.erase(piece);
  }
  schedule();
  return true;
}

void Source::narrow_route(Route route, std::string reason) {
  if (route <= pieces_->route) return;
  // The first refusal is the one that made staging necessary.
  if (pieces_->reason.empty()) pieces_->reason = std::move(reason);
  pieces_->route = route;
}

void Source::advance() {
  if (!pieces_ || outcome_) return;
  constexpr size_t kMaxOpenPieces = 64;
  auto& unsent = pieces_->unsent;
  while (!unsent.empty() && pieces_->open.size() < kMaxOpenPieces) {
    const auto cut = cut_piece(unsent.back());
    if (!cut) return abort(cut.error());
    if (!*cut) break;
    if (unsent.back().size == 0) unsent.pop_back();
  }
  for (Piece& piece : pieces_->open) {
    if (const auto advanced = advance_piece(piece); !advanced) return abort(advanced.error());
    if (piece.state != Piece::handed_over) schedule();
  }
}

// A failure's cause is the reason for staging, should it come to that.
Result<transport::ReadGrant> Source::grant_read(const gpu::Span& span,
                                                const std::optional<gpu::SharedHandle>& segment) {
  if (settings().checksum) return fail(FI_EPERM, "FI_XE_VERBS_CHECKSUM is on");
  if (!span.on_host() && settings().staging == Staging::always) {
    return fail(FI_EPERM, "FI_XE_VERBS_STAGING=always");
  }
  const Route worst = span.on_host() ? Route::host_window : Route::any_window;
  if (pieces_ && pieces_->route > worst) return fail(FI_EPERM, "{}", pieces_->reason);
  transport::Channel& channel = *peer().channel();
  return segment ? channel.grant_segment_read(span, *segment) : channel.grant_read(span);
}

// Takes a piece off the front of the range. False if it must wait for a chunk.
Result<bool> Source::cut_piece(Range& range) {
  gpu::Span span = gpu::first_mapping(
      memory_.run_at(range.offset, std::min(range.size, transport::kMaxRemoteBuffer)));
  Piece piece;
  auto grant = grant_read(span);
  if (grant) {
    piece.grant = std::move(*grant);
  } else {
    piece.share = peer().source_chunks.take(*this);
    if (!piece.share) return false;
    span.size = std::min<size_t>(span.size, settings().chunk_size);
    if (span.on_host()) {
      piece.state = Piece::streaming;
    } else if (auto begun = begin_bounce(piece, span, grant.error().cause); !begun) {
      return fail(begun);
    }
  }
  piece.range = {range.offset, span.size};
  range = {range.offset + span.size, range.size - span.size};
  pieces_->open.push_back(std::move(piece));
  return true;
}

// On the device if only this memory is at fault, and through the host if the path itself is.
Status Source::begin_bounce(Piece& piece, const gpu::Span& span, std::string reason) {
  BouncePool& bounces = peer().shop().commons.bounces;
  gpu::Device* device = span.allocation->device();
  const bool path_is_open = pieces_->route == Route::any_window && !settings().checksum &&
                            settings().staging != Staging::always;
  if (path_is_open && device != nullptr) {
    auto bounce = bounces.take(device, span.size);
    auto grant = bounce.and_then([this](const Bounce& taken) { return grant_read(taken.span()); });
    if (grant) {
      piece.bounce = std::move(*bounce);
      piece.grant = std::move(*grant);
      count(Counter::device_bounce_bytes, span.size);
      return piece.bounce.start_fill(Memory(span));
    }
    reason = grant.error().cause;
    narrow_route(Route::host_window, reason);
  }
  if (memory_.size() > wire::kEagerLimit) {
    if (auto admitted = admit_staging(span.size, reason); !admitted) return admitted;
    piece.staged = true;
  }
  // A peer on this node copies to its GPU straight from a shared chunk, and no CPU moves a byte.
  const bool shared = piece.staged && peer().is_local();
  auto bounce = bounces.take(nullptr, span.size, shared);
  if (!bounce && shared) bounce = bounces.take(nullptr, span.size);
  if (!bounce) return fail(bounce);
  piece.bounce = std::move(*bounce);
  if (auto grant = grant_read(piece.bounce.span(), piece.bounce.segment())) {
    piece.grant = std::move(*grant);
  }
  return piece.bounce.start_fill(Memory(span));
}

Status Source::advance_piece(Piece& piece) {
  if (piece.state == Piece::filling) {
    const auto filled = piece.bounce.done();
    if (!filled) return fail(filled);
    if (!*filled) return {};
    piece.state = Piece::streaming;
    if (piece.grant) offer(piece);
  }
  if (piece.state == Piece::streaming) stream(piece);
  return {};
}

wire::Header Source::piece_header(const Piece& piece) const {
  return {.type = Type::piece,
          .flags = piece.staged ? wire::kStaged : uint8_t{0},
          .id = sink_,
          .tag = piece.range.offset,
          .data = piece.range.size};
}

void Source::offer(Piece& piece) {
  peer().answer(piece_header(piece), {}, bytes_of(piece.grant->buffer));
  piece.state = Piece::handed_over;
}

void Source::stream(Piece& piece) {
  if (!piece.introduced && !peer().try_send(piece_header(piece))) return;
  piece.introduced = true;
  const std::byte* bytes =
      piece.bounce ? piece.bounce.data() : memory_.run_at(piece.range.offset, 1).address;
  const wire::Header header{.type = Type::stream, .id = sink_, .tag = piece.range.offset};
  while (piece.streamed < piece.range.size) {
    const size_t size = std::min(piece.range.size - piece.streamed, peer().eager_limit(true));
    if (!peer().try_send(header, {}, {bytes + piece.streamed, size})) return;
    piece.streamed += size;
  }
  count(Counter::stream_bytes, piece.range.size);
  piece.bounce.reset();
  piece.state = Piece::handed_over;
}

}  // namespace xe::rdm
