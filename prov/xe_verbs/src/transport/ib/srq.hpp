// The shared receive queue (SRQ), from which the main QPs of all an endpoint's channels take their
// receive buffers. With it, the memory for receiving does not grow with the number of peers.
#pragma once

#include "transport/ib/buffers.hpp"

namespace xe::ib {

// Only the polling thread recycles and refills.
class Srq {
 public:
  // Creates the SRQ and posts `count` buffers, or as many as the NIC allows. On a NIC without SRQs
  // it succeeds and leaves handle() null.
  Status start(const Nic& nic, size_t count);

  ibv_srq* handle() const { return srq_.get(); }

  // Sets a consumed buffer aside for refill(). Reposting in batches spreads the cost of the call.
  void recycle(ReceiveBuffer& buffer) {
    buffer.request.next = std::exchange(consumed_, &buffer.request);
    --until_refill_;
  }
  bool wants_refill() const { return until_refill_ <= 0; }

  // Reposts the consumed buffers. Any that the NIC refuses are kept for the next call.
  Status refill();

 private:
  ibv_recv_wr* consumed_ = nullptr;
  int until_refill_ = 1;
  int batch_ = 1;
  ReceiveBuffers buffers_;
  Owned<ibv_srq> srq_;
};

}  // namespace xe::ib
