// Moves an RMA operation's bytes by the transport's direct access. Local memory that the transport
// cannot use passes through a bounce buffer: on the device if that works, and otherwise on the
// host.
#pragma once

#include <list>

#include "rdm/peer.hpp"

namespace xe::rdm {

class DirectTransfer {
 public:
  // `owner` is scheduled, or advanced at once, whenever advance() should be called again. It and
  // `memory` must outlive the transfer, which must not be destroyed while is_active().
  DirectTransfer(Request& owner, std::shared_ptr<Grant> grant, const RmaCall& call,
                 const Memory& memory)
      : owner_(owner), grant_(std::move(grant)), call_(call), memory_(memory) {}

  void advance();
  // Starts nothing more. The first cause is kept.
  void give_up(const Error& why);

  bool has_begun() const { return begun_ != 0 || error_; }
  // Whether the transport has been given every byte, and so keeps them in order.
  bool is_handed_over() const;
  // Whether a copy or the transport may still touch memory.
  bool is_active() const { return !steps_.empty(); }
  bool has_ended() const { return !is_active() && (error_ || begun_ == memory_.size()); }
  const std::optional<Error>& error() const { return error_; }

 private:
  enum class Bouncing : uint8_t { none, on_device, on_host };

  // One contiguous part of the memory.
  struct Step final : transport::Completion {
    enum State : uint8_t {
      needs_buffer,  // It has a credit, and no bounce buffer yet.
      ready,         // It may be given to the transport once its bounce buffer is full.
      moving,        // The transport has it.
      moved,
      copying_out,
    };

    Step(DirectTransfer& of, uint64_t at, gpu::Span&& memory)
        : transfer(of), offset(at), span(std::move(memory)) {}
    void finished(const Status& status) override;

    DirectTransfer& transfer;
    uint64_t offset;
    gpu::Span span;
    State state = ready;
    BounceCredits::Credit credit;
    Bounce bounce;
  };

  Progress begin_step();
  transport::AccessStart start_access(Step& step, const gpu::Span& local);
  void bounce_further(const gpu::Span& refused, std::string reason);
  Status take_buffer(Step& step);
  Result<Progress> advance_step(Step& step);

  Request& owner_;
  std::shared_ptr<Grant> grant_;
  const RmaCall& call_;
  const Memory& memory_;
  uint64_t begun_ = 0;
  Bouncing bounce_ = Bouncing::none;
  std::string bounce_reason_;
  std::optional<Error> error_;
  std::list<Step> steps_;
};

}  // namespace xe::rdm
