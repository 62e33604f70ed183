// The side of a transfer that has the bytes. Small ones ride in its first packet. Large ones are
// announced, and then handed over in pieces, each by the most direct way that works: a window on
// the application's memory, a window on a bounce buffer, or a stream of packets.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "rdm/peer.hpp"

namespace xe::rdm {

class Source : public Task, private transport::Completion {
 public:
  void advance() override;
  bool on_packet(const wire::Header& header, Bytes payload) override;
  void on_lost(const Error& why) override;

 protected:
  Source(Peer& peer, Memory&& memory);

  const Memory& memory() const { return memory_; }
  bool fits_packet() const { return memory_.size() <= peer().eager_limit(memory_.on_host()); }

  // Both return false if the packet cannot go yet. After true, ended() follows: at once for an
  // inline payload if `awaits_finish` is false, else when the peer has finished.
  bool send_inline(const wire::Header& header, Bytes body, bool awaits_finish);
  bool announce(wire::Header header, Bytes body);

  // Starts the copy that an inline payload on a device may need.
  void fetch_inline();

  // Stops reading the memory, and fails the sink, which must be known.
  void abort(const Error& why);
  void set_sink(uint32_t id) { sink_ = id; }

  // Called once; the task has retired.
  virtual void ended(const Status& status) = 0;
  void end(const Status& status);

 private:
  struct Range {
    uint64_t offset;
    uint64_t size;
  };

  struct Piece {
    enum State { filling, streaming, handed_over };

    Range range{};
    State state = filling;
    bool staged = false;
    bool introduced = false;  // Whether a streamed piece's own packet has gone.
    uint64_t streamed = 0;
    Quota::Share share;
    Bounce bounce;
    std::optional<transport::ReadGrant> grant;
  };

  // All that only a transfer in pieces needs.
  struct Pieces {
    std::vector<Range> unsent;
    std::list<Piece> open;
    wire::Route route = wire::Route::any_window;
    std::string reason;  // Why the route is not the best one.
  };

  void finished(const Status& status) override;
  std::optional<bool> send_zcopy(const wire::Header& header, bool awaits_finish);
  bool on_pull(const wire::Header& header, Bytes payload);
  bool on_piece_done(const wire::Header& header, Bytes payload);
  void narrow_route(wire::Route route, std::string reason);

  Result<bool> cut_piece(Range& range);
  Result<transport::ReadGrant> grant_read(const gpu::Span& span,
                                          const std::optional<gpu::SharedHandle>& segment = {});
  Status begin_bounce(Piece& piece, const gpu::Span& span, std::string reason);
  Status advance_piece(Piece& piece);
  void offer(Piece& piece);
  void stream(Piece& piece);
  wire::Header piece_header(const Piece& piece) const;

  Memory memory_;
  uint32_t sink_ = 0;
  bool announced_ = false;
  bool tried_exposure_ = false;
  bool in_place_ = false;          // The link is reading the memory.
  std::optional<Status> outcome_;  // Known, but not yet safe to report.
  std::optional<transport::ReadGrant> grant_;
  Bounce inline_copy_;
  std::unique_ptr<Pieces> pieces_;
};

}  // namespace xe::rdm
