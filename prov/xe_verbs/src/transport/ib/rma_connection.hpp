// The QPs over which this endpoint accesses one peer's regions, one on each rail.
//
// They are apart from the channel's own QPs because an access that races with the closing of its
// region breaks a QP. Only this connection then ends: its unfinished accesses fail, its regions
// become stale, and the next request for a grant connects it again.
#pragma once

#include <list>

#include "transport/ib/iface.hpp"
#include "transport/ib/packed_rkeys.hpp"
#include "transport/ib/rma_qp.hpp"

namespace xe::ib {

class RmaConnection final : private RcQpOwner {
 public:
  // `channel` is disconnected if a request cannot be posted.
  RmaConnection(Iface& iface, transport::Channel& channel)
      : iface_(iface), channel_(channel), rail_limit_(iface.rails().size()), qps_(rail_limit_) {}

  // These are the initiator's part of transport::RmaChannel.
  Result<transport::RmaSetup> offer();
  Status connect(Bytes answer);
  Result<std::unique_ptr<transport::RemoteRegion>> open_region(const wire::RemoteBuffer& buffer,
                                                               transport::RmaOrdering ordering,
                                                               transport::InjectHandler& injects);

  // Posts what has been held back. The transport calls it after Iface::add_open_batch.
  void close_batches();
  // For a channel that is closing: ends the accesses, so that those which have happened succeed.
  void move_to_error();
  bool is_idle() const;
  // Destroys the QPs, and fails every access. Call it only from inside Transport::poll.
  void close(const Error& why);

 private:
  class Region;
  enum class State : uint8_t { closed, offered, connected, draining };

  void completed(RcQp& qp, const WrResources& resources, ibv_wc_status status) override;
  void post_slices(bool more);
  void check_post(int result) {
    if (result != 0) [[unlikely]]
      on_post_failed(result);
  }
  void on_post_failed(int result);
  void note_open_batch();
  void fail_unposted(const Error& why);

  Iface& iface_;
  transport::Channel& channel_;
  State state_ = State::closed;
  bool listed_ = false;      // It is among the interface's open batches.
  uint32_t generation_ = 0;  // It grows when the connection breaks.
  uint32_t first_psn_ = 0;
  size_t rails_ = 0;   // How many QPs are in use.
  size_t rail_limit_;  // A rail on which the peer has stopped answering is not used again.
  // The rest of a large access, which waits for room in the send queues.
  Slice unposted_;
  RmaRequest unposted_request_{};
  std::vector<RmaQp> qps_;
};

// The other end of a peer's RmaConnection. These QPs never post anything.
class RmaResponder final : private RcQpOwner {
 public:
  // Replaces the QPs with new ones that are connected to those of the offer.
  Result<transport::RmaSetup> accept(Iface& iface, Bytes offer);
  void close() { qps_.clear(); }

 private:
  void completed(RcQp& /*qp*/, const WrResources& /*resources*/,
                 ibv_wc_status /*status*/) override {}

  std::list<RcQp> qps_;
};

}  // namespace xe::ib
