// A sink's packets and its end; sink_reads.cpp has how it reads windows.
#include "rdm/sink.hpp"

#include <algorithm>

namespace xe::rdm {

using wire::Route;
using wire::Type;

Sink::Sink(Peer& peer, Memory&& memory) : Task(peer), memory_(std::move(memory)) {}

void Sink::begin(uint32_t source, const wire::Header& header, Bytes carriage) {
  source_ = source;
  begun_ = true;
  wanted_ = std::min<uint64_t>(wire::carried_size(header, carriage), memory_.size());
  if (failure_ || wanted_ == 0) return end_if_done();
  if (!(header.flags & wire::kAnnounced)) {
    has_all_bytes_ = true;
    take_inline(carriage.first(wanted_));
  } else if (peer().loss()) {
    failure_ = peer().loss();
  } else {
    unplaced_ = wanted_;
    unconfirmed_ = header.flags & wire::kConfirmed;
    const wire::RemoteBuffer window =
        take<wire::Announcement>(carriage).value_or(wire::Announcement{}).window;
    if (window.size == 0) return pull(Route::any_window, {});
    Piece& piece = pieces_.emplace_back();
    piece.size = wanted_;
    piece.unsolicited = true;
    piece.window = window;
  }
  advance();
}

void Sink::take_inline(Bytes payload) {
  if (memory_.part(0, payload.size()).scatter(payload.data())) return;
  auto bounce = peer().shop().commons.bounces.take(nullptr, payload.size());
  if (!bounce) return give_up(bounce.error());
  copy_bytes(bounce->data(), payload.data(), payload.size());
  empty_later(nullptr, 0, std::move(*bounce));
}

void Sink::empty_later(Piece* piece, uint64_t offset, Bounce bounce) {
  Step& step = steps_.emplace_back(*this, piece, offset);
  step.size = bounce.bytes().size();
  step.bounce = std::move(bounce);
  if (piece != nullptr) ++piece->steps;
}

void Sink::pull(Route route, const std::string& reason) {
  peer().answer({Type::pull, 0, static_cast<uint16_t>(route), source_, id(), wanted_}, {},
                wire::text_payload(reason));
}

bool Sink::on_packet(const wire::Header& header, Bytes payload) {
  const bool confirms = header.type == Type::finish && unconfirmed_ && source_ == 0;
  if (header.type == Type::abort || (confirms && header.data != 0)) {
    give_up(wire::carried_error(header, payload));
    return true;
  }
  if (confirms) {
    unconfirmed_ = false;
    end_if_done();
    return true;
  }
  if (header.type != Type::piece && header.type != Type::stream) return false;
  if (failure_) return true;
  if (!(header.type == Type::piece ? on_piece(header, payload) : on_stream(header, payload))) {
    return false;
  }
  advance();
  return true;
}

bool Sink::on_piece(const wire::Header& header, Bytes payload) {
  if (header.tag + header.data > wanted_ || header.data > unplaced_) return false;
  Piece& piece = pieces_.emplace_back();
  piece.offset = header.tag;
  piece.size = header.data;
  piece.staged = header.flags & wire::kStaged;
  piece.window = take<wire::RemoteBuffer>(payload);
  if (piece.window || memory_.part(piece.offset, piece.size).on_host()) return true;

  constexpr size_t kMaxChunk = 64 * kMiB;
  if (piece.size > kMaxChunk) return false;
  landing_reason_ = "the sender streams it";
  const gpu::Span destination{nullptr, piece.size, gpu::Kind::device, nullptr};
  auto bounce = account(piece, Landing::host_bounce, destination).and_then([&] {
    return peer().shop().commons.bounces.take(nullptr, piece.size);
  });
  if (bounce) {
    piece.assembly = std::move(*bounce);
  } else {
    failure_ = bounce.error();
  }
  return true;
}

bool Sink::on_stream(const wire::Header& header, Bytes payload) {
  const auto piece = std::find_if(pieces_.begin(), pieces_.end(), [&](const Piece& candidate) {
    return candidate.offset == header.tag && !candidate.window;
  });
  if (piece == pieces_.end() || payload.size() > piece->size - piece->begun) return false;
  if (piece->assembly) {
    copy_bytes(piece->assembly.data() + piece->begun, payload.data(), payload.size());
  } else {
    memory_.part(piece->offset + piece->begun, payload.size()).scatter(payload.data());
  }
  piece->begun += payload.size();
  if (piece->begun == piece->size && piece->assembly) {
    empty_later(&*piece, piece->offset, std::move(piece->assembly));
  }
  return true;
}

void Sink::advance() {
  for (Piece& piece : pieces_) {
    while (!failure_ && piece.window && piece.begun < piece.size &&
           piece.refusal == Route::any_window) {
      const auto begun = begin_step(piece);
      if (!begun) failure_ = begun.error();
      if (!begun || !*begun) break;
    }
  }
  steps_.remove_if([this](Step& step) {
    const auto done = advance_step(step);
    if (!done && !failure_) failure_ = done.error();
    if (done && !*done) return false;
    if (step.piece != nullptr) --step.piece->steps;
    return true;
  });
  if (!failure_) pieces_.remove_if([this](Piece& piece) { return close_if_done(piece); });
  end_if_done();
}

bool Sink::close_if_done(Piece& piece) {
  const bool refused = piece.refusal != Route::any_window;
  if (piece.steps != 0 || (!refused && piece.begun < piece.size)) return false;
  if (!refused) unplaced_ -= piece.size;
  if (piece.unsolicited) {
    if (refused) pull(piece.refusal, piece.reason);
  } else if (unplaced_ != 0) {
    peer().answer(
        {Type::piece_done, 0, static_cast<uint16_t>(piece.refusal), source_, piece.offset, 0}, {},
        wire::text_payload(piece.reason));
  }
  return true;
}

void Sink::on_lost(const Error& why) {
  if (!has_all_bytes_) give_up(why);
}

void Sink::give_up(const Error& why) {
  if (!failure_) failure_ = why;
  end_if_done();
}

void Sink::end_if_done() {
  if (is_retired() || !steps_.empty() || (!failure_ && unplaced_ != 0)) return;
  const Status status = failure_ ? Failure(*failure_) : Status();
  pieces_.clear();
  peer().finish(std::exchange(source_, 0), status);
  if (unconfirmed_ && status) return;
  retire();
  ended(status);
}

}  // namespace xe::rdm
