// A source's first packet and its end; source_pieces.cpp has what lies between.
#include "rdm/source.hpp"

#include "gpu/copy.hpp"
#include "util/settings.hpp"

namespace xe::rdm {

using wire::Type;

Source::Source(Peer& peer, Memory&& memory) : Task(peer), memory_(std::move(memory)) {}

void Source::fetch_inline() {
  if (inline_copy_ || outcome_ || memory_.size() == 0) return;
  const Status started =
      peer().shop().commons.bounces.take(nullptr, memory_.size()).and_then([this](Bounce bounce) {
        inline_copy_ = std::move(bounce);
        return inline_copy_.start_fill(memory_);
      });
  if (!started) outcome_ = started;
}

// Nothing where the link cannot gather this memory itself.
std::optional<bool> Source::send_zcopy(const wire::Header& header, bool awaits_finish) {
  const Status sent = peer().channel()->send_zcopy(header, memory_.segments()[0], *this);
  if (!sent) return sent.error().code == FI_EAGAIN ? std::optional(false) : std::nullopt;
  in_place_ = true;
  if (!awaits_finish) outcome_ = Status();
  peer().shop().eager_bytes.add(memory_.size());
  return true;
}

bool Source::send_inline(const wire::Header& header, Bytes body, bool awaits_finish) {
  std::array<std::byte, gpu::kMaxMappedRead> small;
  Bytes payload;
  const auto segments = memory_.segments();
  if (segments.size() == 1 && memory_.on_host()) {
    payload = {segments[0].address, segments[0].size};
  } else if (!inline_copy_ && memory_.size() <= small.size() && memory_.gather(small.data())) {
    payload = {small.data(), memory_.size()};
  } else {
    if (!inline_copy_ && segments.size() == 1 && body.empty() && !settings().checksum) {
      if (const auto sent = send_zcopy(header, awaits_finish)) return *sent;
    }
    fetch_inline();
    const Result<bool> fetched = outcome_ ? fail(*outcome_) : inline_copy_.done();
    if (!fetched) {
      end(fail(fetched));
      return true;
    }
    if (!*fetched) return false;
    payload = inline_copy_.bytes();
  }
  if (!peer().try_send(header, body, payload)) return false;
  peer().shop().eager_bytes.add(payload.size());
  inline_copy_.reset();
  if (!awaits_finish) end({});
  return true;
}

bool Source::announce(wire::Header header, Bytes body) {
  // Small payloads are announced only when the receiver is overloaded: pin nothing for those.
  const size_t size = memory_.size();
  if (!std::exchange(tried_exposure_, true) && memory_.segments().size() == 1 &&
      size > wire::kEagerLimit && size <= transport::kMaxRemoteBuffer) {
    if (auto grant = grant_read(memory_.segments()[0])) grant_ = std::move(*grant);
  }
  header.flags |= wire::kAnnounced;
  const wire::Announcement announcement{size, grant_ ? grant_->buffer : wire::RemoteBuffer{}};
  announced_ = peer().try_send(header, body, bytes_of(announcement));
  if (announced_) {
    inline_copy_.reset();
    outcome_.reset();
  }
  return announced_;
}

bool Source::on_packet(const wire::Header& header, Bytes payload) {
  switch (header.type) {
    case Type::pull:
      return on_pull(header, payload);
    case Type::piece_done:
      return on_piece_done(header, payload);
    case Type::finish:
      if (outcome_ && !*outcome_) {
        end(Status(*outcome_));
      } else {
        end(header.data == 0 ? Status() : Failure(wire::carried_error(header, payload)));
      }
      return true;
    default:
      return false;
  }
}

void Source::on_lost(const Error& why) {
  // An in-place send that wants no answer is judged by the link alone.
  if (!(in_place_ && outcome_)) end(Failure(why));
}

void Source::finished(const Status& status) {
  in_place_ = false;
  if (!status) {
    end(status);
  } else if (outcome_) {
    end(Status(*outcome_));
  }
}

// The windows stay open until the sink has finished, or a read in flight would break the link.
void Source::abort(const Error& why) {
  if (outcome_ && !*outcome_) return;
  outcome_ = Failure(why);
  if (pieces_) {
    pieces_->unsent.clear();
    pieces_->open.remove_if([](const Piece& piece) { return piece.state != Piece::handed_over; });
  }
  const wire::Header header{
      .type = Type::abort, .id = sink_, .data = static_cast<uint64_t>(why.code)};
  peer().answer(header, {}, wire::text_payload(why.cause));
}

void Source::end(const Status& status) {
  if (in_place_) {
    outcome_ = status;
    return;
  }
  pieces_.reset();
  grant_.reset();
  inline_copy_.reset();
  retire();
  ended(status);
}

}  // namespace xe::rdm
