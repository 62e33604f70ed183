// The QPs over which this endpoint accesses one peer's regions, one on each rail.
//
// They are apart from the channel's own QPs because an access that races with the closing of its
// region breaks a QP. Only this connection then ends: its unfinished accesses fail, its regions
// become stale, and the next request for a grant connects it again.
//
// The protocol repeats a failed access, and no write may happen twice. So when a path fails, the
// target is asked how far its QPs had come before any write is reported.
#pragma once

#include "transport/ib/iface.hpp"
#include "transport/ib/packed_rkeys.hpp"
#include "transport/ib/rma_qp.hpp"
#include "transport/ib/rma_responder.hpp"

namespace xe::ib {

class RmaConnection final : private RcQpOwner {
 public:
  // `channel` is disconnected if a request cannot be posted, or its outcome cannot be found.
  RmaConnection(Iface& iface, const Route& route, transport::Channel& channel,
                ControlSender& sender)
      : iface_(iface), route_(route), channel_(channel), sender_(sender), qps_(route.own_rails) {}

  // These are the initiator's part of transport::RmaChannel.
  Result<transport::RmaSetup> offer();
  Status connect(Bytes answer);
  Result<std::unique_ptr<transport::RemoteRegion>> open_region(const wire::RemoteBuffer& buffer,
                                                               transport::RmaOrdering ordering,
                                                               transport::InjectHandler& injects);

  // Posts what has been held back. The transport calls it after Iface::add_open_batch.
  void close_batches();
  // Ends the accesses of a broken connection, by the target's answer to a psn_query.
  void settle(const std::array<uint32_t, kMaxRails>& responders_psns);
  void on_tick();

  // For a channel that is draining: starts no more accesses, and closes when the rest have ended.
  void drain();
  // For a channel that is closing: ends the accesses, so that those which have happened succeed.
  void move_to_error();
  // Returns whether a QP still has work.
  bool is_busy() const;
  // Returns whether nothing at all is unfinished.
  bool is_quiet() const {
    return is_idle() && (state_ == State::closed || state_ == State::connected);
  }
  uint32_t posted() const { return qps_.front().qp().posted(); }
  // Destroys the QPs, and fails every access. Call it only from inside Transport::poll.
  void close(const Error& why);

 private:
  class Region;
  enum class State : uint8_t { closed, offered, connected, draining, awaiting_psns };

  void completed(RcQp& qp, const WrResources& resources, ibv_wc_status status) override;
  void post_slices(bool more);
  void check_post(int result) {
    if (result != 0) [[unlikely]]
      on_post_failed(result);
  }
  void on_post_failed(int result);
  void note_open_batch();
  void fail_unposted(const Error& why);
  void begin_draining(const Error& why);
  void end_if_drained();
  bool is_idle() const;

  Iface& iface_;
  const Route& route_;
  transport::Channel& channel_;
  ControlSender& sender_;
  State state_ = State::closed;
  bool listed_ = false;      // It is among the interface's open batches.
  uint32_t generation_ = 0;  // It grows when the connection breaks.
  size_t rails_ = 0;         // How many QPs are in use.
  // A rail on which the peer has stopped answering is not used until the channel reconnects.
  size_t rail_limit_ = kMaxRails;
  // The rest of a large access, which waits for room in the send queues.
  Slice unposted_;
  RmaRequest unposted_request_{};
  std::vector<RmaQp> qps_;
};

}  // namespace xe::ib
