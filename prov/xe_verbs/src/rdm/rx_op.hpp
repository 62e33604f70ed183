// RxOp is the receiving side of one transfer: a message, an RMA write, or the reply to an RMA read
// or atomic. TxOp is its counterpart at the peer. docs/design/wire-protocol.md draws the states.
//
// eager_recv.cpp places a payload that came in one packet, rndv_recv.cpp handles the packets of a
// rendezvous, rndv_read.cpp reads remote buffers, and rx_op.cpp has dispatch and completion.
#pragma once

#include <list>
#include <optional>
#include <string>

#include "rdm/peer.hpp"

namespace xe::rdm {

class RxOp : public Request {
 public:
  enum class State : uint8_t {
    idle,             // The first packet has not arrived.
    copying_eager,    // An eager payload is being copied to the device; the peer is not needed.
    reading_rts,      // The remote buffer that came with the RTS is being read.
    receiving_frags,  // A CTS has been sent, and fragments are arriving.
    wait_fin_ack,     // FIN has been sent, and the sender has yet to confirm that the data is good.
    failing,          // `error_` will be reported once no read or copy touches the memory.
    done,
  };

  State state() const { return state_; }

  void advance() override;
  bool on_packet(const wire::Header& header, Bytes payload) override;
  void on_lost(const Error& why) override;

  // Starts the transfer from its validated first packet, whose `body` is an eager payload or an
  // RTS. Bytes that do not fit the memory are dropped. `tx_id` is the id of the peer's TxOp, which
  // is sent the FIN, or zero if the peer wants none.
  void begin(uint32_t tx_id, const wire::Header& header, Bytes body);

 protected:
  RxOp(Peer& peer, Memory&& memory);

  const Memory& memory() const { return memory_; }

  // Ends the operation with this error, as soon as no read or copy touches the memory.
  void abort(const Error& why);

  // Reports the result. It is called once, after the request has retired.
  virtual void on_complete(const Status& status) = 0;

 private:
  // One contiguous part of the payload. The remote buffer of an RTS is treated as one fragment.
  struct Frag {
    bool is_refused() const { return is_stale || refusal != wire::FragMode::any_buffer; }

    uint64_t offset = 0;
    uint64_t size = 0;
    bool staged = false;                       // The sender staged it through host memory.
    std::optional<wire::RemoteBuffer> buffer;  // It is empty if the fragment is streamed.
    uint64_t begun = 0;  // How many bytes have been streamed or have had their read started.
    size_t steps = 0;    // How many unfinished steps refer to this fragment.
    Bounce assembly;     // Collects FRAG_DATA that is bound for device memory.
    // If `buffer` cannot be read, these say how the sender must send it again, and why.
    wire::FragMode refusal = wire::FragMode::any_buffer;
    std::string reason;
    bool is_stale = false;  // The connection was remade, so it must be sent again in the same way.
  };

  // Places one range of bytes: by a read, by a copy out of a bounce buffer, or by one after the
  // other. Steps may finish in any order.
  struct Step final : transport::Completion {
    enum State {
      reading,  // The transport is writing to the destination or to `bounce`.
      arrived,  // The bytes are in the destination or in `bounce`.
      copying,  // `bounce` is being copied to the destination.
    };

    Step(RxOp& owner, Frag* of, uint64_t at) : op(owner), frag(of), offset(at) {}
    void finished(const Status& status) override;

    RxOp& op;
    Frag* frag;  // It is null for an eager payload.
    uint64_t offset;
    size_t size = 0;
    State state = arrived;
    BounceCredits::Credit credit;
    Bounce bounce;
  };

  // What a read passes through on its way to the application's memory, from best to worst. Only
  // `host_bounce` can count as staging.
  enum class BounceKind { none, device_bounce, host_bounce };

  void receive_eager(Bytes payload);

  void on_rts(const wire::Header& header, Bytes body);
  void send_cts(wire::FragMode frag_mode, const std::string& reason);
  bool on_frag(const wire::Header& header, Bytes payload);
  bool on_frag_data(const wire::Header& header, Bytes payload);
  void start_reads();
  bool close_if_done(Frag& frag);

  Result<Progress> begin_step(Frag& frag);
  Result<Progress> begin_read(Frag& frag, Step& step, BounceKind kind,
                              const gpu::Span& destination);
  Status admit_bounce(const Frag& frag, BounceKind kind, const gpu::Span& destination);

  void queue_copy_out(Frag* frag, uint64_t offset, Bounce bounce);
  Result<Progress> advance_step(Step& step);
  bool is_failing() const { return state_ == State::failing; }
  void set_error(const Error& why);
  void complete_if_done();
  void complete(const Status& status);

  Memory memory_;
  uint32_t tx_id_ = 0;
  State state_ = State::idle;
  bool wants_fin_ack_ = false;  // The RTS had wire::kWantsFinAck.
  uint64_t wanted_ = 0;         // The message's size, or the memory's if that is smaller.
  uint64_t remaining_ = 0;      // How many bytes of a rendezvous are not yet in place.
  // How the destination segment that ends at `bounce_iov_end_` is being filled, and why. Each
  // segment starts again from BounceKind::none, because it may be another kind of memory.
  BounceKind bounce_kind_ = BounceKind::none;
  const std::byte* bounce_iov_end_ = nullptr;
  std::string staging_reason_;
  Error error_;
  std::list<Frag> frags_;
  std::list<Step> steps_;
};

}  // namespace xe::rdm
