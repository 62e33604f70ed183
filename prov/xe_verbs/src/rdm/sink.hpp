// The side of a transfer that has the room. It reads each window straight into the application's
// memory where it can, else into a bounce buffer on the device, else into one on the host.
#pragma once

#include <list>
#include <optional>
#include <string>

#include "rdm/peer.hpp"

namespace xe::rdm {

class Sink : public Task {
 public:
  void advance() override;
  bool on_packet(const wire::Header& header, Bytes payload) override;
  void on_lost(const Error& why) override;

  // Takes what a validated packet carries or announces, as far as it fits. `source` is the peer's
  // task, which is told of the end; zero if it has none.
  void begin(uint32_t source, const wire::Header& header, Bytes carriage);

 protected:
  Sink(Peer& peer, Memory&& memory);

  const Memory& memory() const { return memory_; }
  bool has_begun() const { return begun_; }

  // Ends with this error, as soon as nothing touches the memory.
  void give_up(const Error& why);

  // Called once; the task has retired.
  virtual void ended(const Status& status) = 0;

 private:
  struct Piece {
    uint64_t offset = 0;
    uint64_t size = 0;
    bool staged = false;
    bool unsolicited = false;  // It came with the announcement, and the source has had no pull.
    std::optional<wire::RemoteBuffer> window;  // None if it is streamed.
    uint64_t begun = 0;  // Bytes whose read has begun, or that have been streamed.
    size_t steps = 0;
    Bounce assembly;  // For a stream into device memory.
    wire::Route refusal = wire::Route::any_window;
    std::string reason;
  };

  // One read, one copy, or a read and then a copy.
  struct Step final : transport::Completion {
    Step(Sink& owner, Piece* of, uint64_t at) : sink(owner), piece(of), offset(at) {}
    void finished(const Status& status) override;

    Sink& sink;
    Piece* piece;  // Null for an inline payload.
    uint64_t offset;
    size_t size = 0;
    bool reading = false;
    bool emptying = false;
    Quota::Share share;
    Bounce bounce;
  };

  enum class Landing { direct, device_bounce, host_bounce };

  void take_inline(Bytes payload);
  void pull(wire::Route route, const std::string& reason);
  bool on_piece(const wire::Header& header, Bytes payload);
  bool on_stream(const wire::Header& header, Bytes payload);
  void empty_later(Piece* piece, uint64_t offset, Bounce bounce);

  Result<bool> begin_step(Piece& piece);
  Result<bool> begin_read(Piece& piece, Step& step, Landing landing, const gpu::Span& destination);
  Status account(const Piece& piece, Landing landing, const gpu::Span& destination);
  Result<bool> advance_step(Step& step);
  bool close_if_done(Piece& piece);
  void end_if_done();

  Memory memory_;
  uint32_t source_ = 0;  // Zero once it has been told of the end.
  bool begun_ = false;
  bool has_all_bytes_ = false;  // They came inline, so nothing more is needed of the peer.
  bool unconfirmed_ = false;    // The source may yet disown what we have read.
  uint64_t wanted_ = 0;
  uint64_t unplaced_ = 0;
  // How far down the ways of landing this transfer has had to go, for the segment in hand, and why.
  Landing landing_ = Landing::direct;
  const std::byte* landing_for_ = nullptr;
  std::string landing_reason_;
  std::optional<Error> failure_;
  std::list<Piece> pieces_;
  std::list<Step> steps_;
};

}  // namespace xe::rdm
