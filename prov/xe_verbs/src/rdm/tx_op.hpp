// TxOp is the sending side of one transfer: a message, an RMA write, or the reply to an RMA read.
// RxOp is its counterpart at the peer. docs/design/wire-protocol.md draws the exchanges and states.
//
// eager_send.cpp sends a payload in one packet, rndv_send.cpp runs the rendezvous, and tx_op.cpp
// has what they share: packet dispatch, failure and completion.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "rdm/peer.hpp"

namespace xe::rdm {

class TxOp : public Request, private transport::Completion {
 public:
  enum class State : uint8_t {
    // In these three the peer has been sent nothing, and either protocol may still be chosen.
    idle,
    copy_failed,  // Copying an eager payload to the host failed; `result_` has the error.
    rts_ready,    // The grant has been asked for, but the channel has not taken the RTS.

    eager_sent,      // The payload has left, and the peer's FIN is awaited.
    zcopy_wait_fin,  // The transport is reading the payload in place, and a FIN is awaited too.
    zcopy_draining,  // Only the transport's completion is awaited; `result_` will be reported.

    rts_sent,       // The peer will read the remote buffer and send FIN, or else send CTS.
    sending_frags,  // A CTS has arrived, and fragments are being sent.
    aborting,       // ABORT has been sent; `result_` will be reported when the FIN arrives.

    done,
  };

  State state() const { return state_; }

  void advance() override;
  bool on_packet(const wire::Header& header, Bytes payload) override;
  void on_lost(const Error& why) override;

 protected:
  enum class SendResult {
    sent,       // The first packet has left. on_complete() follows, or has already run.
    try_again,  // The channel is full, or a copy is still running.
    failed,     // on_complete() has run with the error.
  };

  TxOp(Peer& peer, Memory&& memory);

  const Memory& memory() const { return memory_; }

  // Sends `body` and the whole payload in one packet. The operation completes when the peer's FIN
  // arrives if `awaits_fin`, and otherwise as soon as the memory may be reused.
  SendResult send_eager(const wire::Header& header, Bytes body, bool awaits_fin);
  // Starts copying an eager payload into a host bounce buffer, unless that has been done.
  void start_eager_copy();

  // Starts a rendezvous by sending `body` and an RTS. It never returns `failed`.
  SendResult send_rts(wire::Header header, Bytes body);
  // Stops a rendezvous and tells the receiver, whose id must be known from a CTS or set_rx_id().
  void abort(const Error& why);
  void set_rx_id(uint32_t id) { rx_id_ = id; }

  // Ends the operation with `status`, as soon as the transport no longer reads the memory.
  void complete(const Status& status);
  // Reports the result. It is called once, after the request has retired.
  virtual void on_complete(const Status& status) = 0;

 private:
  struct Range {
    uint64_t offset;
    uint64_t size;
  };

  // One contiguous part of the payload, from when it is cut until the receiver acknowledges it.
  struct Frag {
    enum State {
      filling,    // Its bounce buffer, if it has one, is being filled.
      streaming,  // It is being sent in FRAG_DATA packets.
      sent,       // It awaits a FRAG_ACK or the FIN.
    };

    Range range{};
    State state = filling;
    bool staged = false;       // It is device data that passes through host memory.
    bool header_sent = false;  // The FRAG packet that precedes its FRAG_DATA has left.
    uint64_t streamed = 0;     // How many bytes have left in FRAG_DATA packets.
    BounceCredits::Credit credit;
    Bounce bounce;
    std::optional<transport::ReadGrant> grant;  // It is empty if the fragment is streamed.
  };

  // This is allocated when a CTS arrives, so that other transfers do not pay for it.
  struct FragQueue {
    std::vector<Range> unsent;
    std::list<Frag> open;
    wire::FragMode frag_mode = wire::FragMode::any_buffer;
    std::string reason;  // Why `frag_mode` is restricted, for the staging statistics.
  };

  // Returns whether `result_` is settled and only waits to be reported.
  bool has_result() const {
    return state_ == State::copy_failed || state_ == State::zcopy_draining ||
           state_ == State::aborting;
  }

  // The transport calls this when a zero-copy send no longer reads the memory.
  void finished(const Status& status) override;

  bool on_cts(const wire::Header& header, Bytes payload);
  bool on_frag_ack(const wire::Header& header, Bytes payload);
  void restrict_frag_mode(wire::FragMode frag_mode, std::string reason);
  Result<transport::ReadGrant> grant_read(const gpu::Span& span,
                                          const std::optional<gpu::SharedHandle>& segment = {});
  Result<Progress> cut_frag(Range& range);
  Status begin_bounce(Frag& frag, const gpu::Span& span, std::string reason);
  Status advance_frag(Frag& frag);
  void send_frag_buffer(Frag& frag);
  void send_frag_data(Frag& frag);
  wire::Header frag_header(const Frag& frag) const;

  Memory memory_;
  uint32_t rx_id_ = 0;  // The id of the peer's RxOp.
  State state_ = State::idle;
  Status result_;
  std::optional<transport::ReadGrant> rts_grant_;  // Keeps the RTS's remote buffer readable.
  Bounce eager_copy_;
  std::unique_ptr<FragQueue> frags_;
};

}  // namespace xe::rdm
