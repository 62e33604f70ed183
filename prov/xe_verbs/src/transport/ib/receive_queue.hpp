// A main QP's own receive queue, on a NIC that has no SRQ.
//
// The peer may send only as many packets as it has credits for, so it never meets a receiver that
// is not ready. Its window starts small, and grows if it is much used.
#pragma once

#include <forward_list>

#include "transport/ib/rc_qp.hpp"

namespace xe::ib {

class ReceiveQueue {
 public:
  // The depth that the QP's receive queue must have.
  static constexpr uint32_t kDepth = 63;

  // Posts the first buffers. Returns the credits that the peer starts with.
  Result<uint32_t> open(RcQp& qp);
  // Call it after the QP has been destroyed.
  void close();

  // Posts a consumed buffer again. `earns_credit` is false if it held a credit packet.
  Status repost(ReceiveBuffer& buffer, bool earns_credit);

  // Returns the credits that are due to the peer. It is zero until half of the window is used.
  uint32_t credits_due() const { return owed_ >= window_ / 2 ? owed_ : 0; }
  void on_credits_sent() { owed_ = 0; }

 private:
  Status add_buffers(uint32_t count);
  void grow();

  RcQp* qp_ = nullptr;
  uint32_t window_ = 0;
  uint32_t owed_ = 0;
  uint32_t since_growth_ = 0;
  std::forward_list<ReceiveBuffers> buffers_;
};

}  // namespace xe::ib
