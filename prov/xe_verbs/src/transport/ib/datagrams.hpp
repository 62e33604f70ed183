// The endpoint's one unreliable queue pair, over which greetings travel.
#pragma once

#include <functional>
#include <vector>

#include "transport/ib/buffers.hpp"
#include "transport/ib/rail.hpp"

namespace xe::ib {

// Where a datagram goes. Making one can take a second where the host does not answer.
struct Destination {
  std::shared_ptr<ibv_ah> route;
  uint32_t queue_pair = 0;
};

// Used only on the async thread, or between its callbacks.
class Datagrams {
 public:
  struct Arrival {
    Bytes bytes;
    ibv_wc* completion;
    ibv_grh* routing_header;
  };
  using Receiver = std::function<void(const Arrival&)>;

  Status start(const Rail& rail, Receiver receiver);
  ~Datagrams() { stop(); }

  // The receiver is no longer called by the async thread.
  void stop() { notifier_.stop(); }

  uint32_t queue_pair() const { return pair_->qp_num; }

  Result<Destination> destination(const Gid& gid, uint16_t lid, uint32_t queue_pair) const;
  Result<Destination> sender_of(const Arrival& arrival) const;

  // Success promises nothing: the caller repeats what matters.
  Status send(const Destination& to, Bytes bytes);

  // Hands on what has arrived.
  void poll();

  // Waits, briefly, until what was sent has left.
  void flush();

 private:
  Status open_pair();
  void reap_sends();

  const Rail* rail_ = nullptr;
  Receiver receiver_;
  Notifier notifier_;
  PinnedMemory outgoing_;
  ReceiveBuffers incoming_;
  std::vector<std::shared_ptr<ibv_ah>> routes_;  // A ring, of the sends that have not completed.
  size_t posted_ = 0;
  size_t finished_ = 0;
  std::vector<ReceiveBuffer*> unposted_;
  Owned<ibv_cq> send_completions_;
  Owned<ibv_cq> receive_completions_;
  Owned<ibv_qp> pair_;
};

}  // namespace xe::ib
