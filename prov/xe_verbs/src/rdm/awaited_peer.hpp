// Wakes a peer's service thread when that peer is late with an answer that only its software can
// give. A peer that polls answers first, and is never interrupted.
#pragma once

#include <memory>

#include "rdm/request.hpp"
#include "transport/transport.hpp"
#include "util/async_thread.hpp"

namespace xe::rdm {

struct AwaitedListTag;

// One peer's unanswered operations. It is on its endpoint's list for as long as there are any.
class AwaitedPeer : public ListHook<AwaitedListTag> {
  struct EndWait {
    void operator()(AwaitedPeer* peer) const { peer->remove_wait(); }
  };

 public:
  using Wait = std::unique_ptr<AwaitedPeer, EndWait>;
  using PeerList = List<AwaitedPeer, AwaitedListTag>;

  explicit AwaitedPeer(PeerList& list) : list_(list) {}

  void attach(transport::Channel& channel) { channel_ = &channel; }

  Wait wait() {
    add_wait();
    return Wait(this);
  }
  void add_wait() {
    if (waits_++ == 0) list_.push_back(*this);
  }
  void remove_wait() {
    since_ = {};
    if (--waits_ == 0) unlink();
  }

  // The endpoint calls it at each poll. A thread that is about to sleep cannot wait to see whether
  // the peer is late.
  void wake_if_late(Clock::time_point now, bool will_sleep);

 private:
  PeerList& list_;
  transport::Channel* channel_ = nullptr;
  size_t waits_ = 0;
  Clock::time_point since_;  // The first poll after the last answer, or zero.
  Clock::time_point last_wake_;
};

}  // namespace xe::rdm
