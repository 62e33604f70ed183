// An unreliable datagram (UD) QP, which carries the connection manager's messages.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "transport/ib/buffers.hpp"
#include "transport/ib/rail.hpp"
#include "transport/ib/route.hpp"

namespace xe::ib {

// The address handle (AH) and number of a remote UD QP. Creating the AH can take a second if the
// host does not answer address resolution.
struct Destination {
  std::shared_ptr<ibv_ah> ah;
  uint32_t qp_num = 0;
};

// It is used only on the async thread or under with_async_blocked.
class UdQp {
 public:
  // A received datagram. It is valid only during the callback.
  struct Datagram {
    Bytes bytes;
    ibv_wc* completion;
    ibv_grh* grh;
  };
  using ReceiveCallback = std::function<void(const Datagram&)>;

  // Creates the QP on `rail`. The async thread then calls `on_receive` for each datagram.
  Status start(const Rail& rail, ReceiveCallback on_receive);
  ~UdQp() { stop(); }

  // Stops the async thread from polling this QP.
  void stop() { completion_channel_.stop(); }

  uint32_t qp_num() const { return qp_->qp_num; }

  // These two create a destination: from a peer's address, or from a datagram that is to be
  // answered.
  Result<Destination> destination(const RailInfo& peer);
  Result<Destination> sender_of(const Datagram& datagram) const;

  // Copies `bytes` and posts them. The datagram may still be lost, so the caller must retransmit.
  Status send(const Destination& to, Bytes bytes);

  // Passes each datagram that has arrived to the callback.
  void poll();

  // Waits up to 200 ms for the posted sends to complete.
  void wait_for_sends();

 private:
  Status create_qp();
  Status move_to_ready();
  void restart();
  void reap_sends();

  const Rail* rail_ = nullptr;
  ReceiveCallback on_receive_;
  CompletionChannel completion_channel_;
  PinnedMemory send_slots_;
  ReceiveBuffers receive_buffers_;
  // Keeps the AH of each outstanding send alive. It is a ring with one element for each send slot.
  std::vector<std::shared_ptr<ibv_ah>> ahs_;
  size_t posted_ = 0;
  size_t finished_ = 0;
  bool has_failed_ = false;  // The next poll() restarts the QP.
  // The receive buffers that have yet to be reposted.
  std::vector<ReceiveBuffer*> unposted_;
  // The addresses that could not be resolved, why, and when they may be tried again.
  std::map<Gid, std::pair<Error, Clock::time_point>> unresolved_;
  Owned<ibv_cq> send_cq_;
  Owned<ibv_cq> receive_cq_;
  Owned<ibv_qp> qp_;
};

}  // namespace xe::ib
