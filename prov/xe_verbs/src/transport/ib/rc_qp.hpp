// One reliable connected (RC) QP, and the bookkeeping for its send queue.
#pragma once

#include <vector>

#include "transport/ib/buffers.hpp"
#include "transport/ib/cm_message.hpp"
#include "transport/ib/rail.hpp"

namespace xe::ib {

class RcQp;
struct ZcopyOp;

// A byte range of a zero-copy operation. One work request moves one slice.
struct Slice {
  ZcopyOp* op = nullptr;
  uint32_t offset = 0;
  uint32_t size = 0;
};

// What a work request holds until it completes.
struct WrResources {
  SendBuffer* buffer = nullptr;
  Slice slice;
};

// The record of one work request on a send queue. Its address is the request's wr_id.
struct WrContext {
  RcQp* qp = nullptr;
  // Requests are numbered from 1 in the order of posting.
  uint32_t number = 0;
  WrResources resources;

  static WrContext& of(const ibv_wc& completion) {
    return *reinterpret_cast<WrContext*>(completion.wr_id);
  }
};

// Receives the completions of a QP's send queue.
class RcQpOwner {
 public:
  // Reports that a work request has completed with `status`. All earlier requests on the QP are
  // then complete too. The owner must release `resources`.
  virtual void completed(RcQp& qp, const WrResources& resources, ibv_wc_status status) = 0;

 protected:
  ~RcQpOwner() = default;
};

// The sizes of a QP's queues. `receives` is used only where there is no SRQ.
struct RcQpConfig {
  // Choose one less than a power of two, because some drivers add one and round up.
  uint32_t sends = 0;
  uint32_t inline_size = 0;
  uint32_t receives = 0;
  ibv_srq* srq = nullptr;
  unsigned remote_access = IBV_ACCESS_REMOTE_READ;
  // Its peer pauses longer when the SRQ is empty, since many others may be waiting too.
  bool is_one_of_many = false;
};

// A CQ can still hold completions that point into this object after close(), so it must stay alive,
// and in place, for as long as its rail is polled.
class RcQp {
 public:
  // Creates the QP in the INIT state. It reserves CQ entries, so call it only on the async thread
  // or under with_async_blocked. After close() it may be called again with the same `config.sends`.
  // `position` is the place of the rail in the connection's Route.
  Status open(Rail& rail, size_t position, const RcQpConfig& config, RcQpOwner& owner);
  QpId id() const { return id_; }
  // Connects the QP to the peer's, moving it through ready-to-receive to ready-to-send.
  Status connect(const RailInfo& rail, QpId peer);
  Status connect_to_itself();

  // Asks the NIC which PSN the QP expects next.
  std::optional<uint32_t> expected_psn() const;
  bool has_advanced_psn() const { return expected_psn().value_or(peer_psn_) != peer_psn_; }
  // Returns how many PSNs a read or write of this size takes.
  uint32_t psns_of(uint32_t size) const { return (std::max(size, 1U) - 1) / (128U << mtu_) + 1; }

  // Moves the QP to the error state, in which every outstanding request completes with an error.
  Status move_to_error();

  // Destroys the QP, after which the NIC no longer touches its memory. Returns what the unfinished
  // requests held, for the caller to release.
  std::vector<WrResources> close();

  bool is_open() const { return qp_ != nullptr; }
  bool is_connected() const { return is_open() && connected_; }
  ibv_qp* handle() const { return qp_.get(); }
  Rail& rail() const { return *rail_; }
  size_t position() const { return position_; }
  uint32_t inline_size() const { return inline_size_; }

  // Request numbers wrap around, so these functions compare only their differences.
  uint32_t posted() const { return posted_; }
  uint32_t finished() const { return finished_; }
  uint32_t capacity() const { return capacity_; }
  uint32_t outstanding() const { return posted_ - finished_; }
  bool has_finished(uint32_t number) const { return posted_ - number >= outstanding(); }
  // Returns whether the last request was signalled, so that a completion covers all requests so
  // far.
  bool last_is_signalled() const { return signalled_ == posted_; }

  // Returns whether another request fits. One further entry is kept for a last request: the DREQ,
  // or the marker that is posted in the error state.
  bool has_room() const { return outstanding() < capacity_; }
  // RDMA reads may fill only half of the send queue, so that packets still get through.
  bool has_room_to_read() const { return has_room() && reads_ < (capacity_ + 1) / 2; }
  uint32_t reads() const { return reads_; }

  // Returns whether the next request fits and may be unsignalled. Completions are expensive, so an
  // inline send asks for one only about four times in each depth of the queue.
  bool can_send_unsignalled() const { return posted_ != unsignalled_limit_; }

  // Posts an unsignalled inline send, and returns the result of ibv_post_send. The caller has
  // checked can_send_unsignalled().
  int send_unsignalled(ibv_send_wr& request) {
    request.wr_id = reinterpret_cast<uintptr_t>(&unsignalled_);
    request.send_flags = IBV_SEND_INLINE;
    ++posted_;
    ibv_send_wr* bad_wr;
    return ibv_post_send(handle(), &request, &bad_wr);
  }
  // Posts an inline send, signalled if one is due. The caller has checked has_room().
  int send_inline(ibv_send_wr& request) {
    return can_send_unsignalled() ? send_unsignalled(request) : post(request, IBV_SEND_INLINE, {});
  }

  // These post a signalled send or RDMA read, and return the result of ibv_post_send. After a
  // failure the caller still owns the resources, and must close the QP.
  int send(std::span<ibv_sge> parts, const WrResources& resources, unsigned flags = 0);
  int read(ibv_sge into, uint64_t from, uint32_t rkey, const Slice& slice);
  int read_keepalive_byte() {
    return read(rail_->nic().discard_sge(), kKeepaliveAddress, keepalive_rkey_, {});
  }
  uint32_t keepalive_rkey() const { return keepalive_rkey_; }

  // Numbers a request that the caller will post itself, so that a failed completion identifies it
  // even if it is unsignalled. Returns the number.
  uint32_t number(ibv_send_wr& request) {
    WrContext& context = contexts_[++posted_ & context_mask_];
    request.wr_id = reinterpret_cast<uintptr_t>(&context);
    return context.number = posted_;
  }

  // Frees the send queue entries that a completion covers, and passes it to the owner of its QP.
  static void complete(const ibv_wc& completion);
  // Frees the send queue entries that a completion covers, without telling the owner.
  static void retire(const ibv_wc& completion);

 private:
  int post(ibv_send_wr& request, unsigned flags, const WrResources& resources);
  void update_unsignalled_limit();
  Status modify(ibv_qp_attr attributes, int mask);

  CqReservation cq_reservation_;
  Owned<ibv_qp> qp_;
  uint32_t posted_ = 0;
  uint32_t finished_ = 0;
  uint32_t signalled_ = 0;
  uint32_t unsignalled_limit_ = 0;
  // The outstanding reads of zero-copy operations. Keep-alives do not count.
  uint32_t reads_ = 0;
  uint32_t capacity_ = 0;
  uint32_t signal_mask_ = 0;
  uint32_t context_mask_ = 0;
  uint32_t inline_size_ = 0;
  bool connected_ = false;
  uint8_t mtu_ = 0;
  uint8_t min_rnr_timer_ = 0;
  QpId id_;
  uint32_t peer_psn_ = 0;
  uint32_t keepalive_rkey_ = 0;
  // The context of all unsignalled requests. It appears in a completion only after an error.
  WrContext unsignalled_;
  // A ring that is indexed by request number.
  std::vector<WrContext> contexts_;
  Rail* rail_ = nullptr;
  size_t position_ = 0;
  RcQpOwner* owner_ = nullptr;
};

// Returns what a peer must know of the rail, apart from its UD QP.
RailInfo describe_rail(const Rail& rail);

// Returns the largest useful amount of inline data with which the NIC can create a QP. No device
// attribute gives the limit, so it is found by creating QPs.
Result<uint32_t> negotiate_inline_size(Rail& rail, ibv_srq* srq);

// Returns whether a link or a NIC may be the cause of a failed completion, rather than the request.
// A port that goes down can fail its QPs with almost any status.
bool is_path_failure(ibv_wc_status status);

// Returns the error to report for a failed completion on `qp`.
Error explain_completion(const RcQp& qp, ibv_wc_status status);

}  // namespace xe::ib
