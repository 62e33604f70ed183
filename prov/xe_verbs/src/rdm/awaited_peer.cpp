// Decides when a peer is late.
#include "rdm/awaited_peer.hpp"

#include <algorithm>

#include "util/service_thread.hpp"

namespace xe::rdm {

// A service thread goes on for a while once it has been woken, so wake-ups can be far apart. They
// grow rarer while the peer stays silent, as a stopped one does.
void AwaitedPeer::wake_if_late(Clock::time_point now, bool will_sleep) {
  using namespace std::chrono_literals;
  constexpr Clock::duration kPatience = 250us;
  if (since_ == Clock::time_point()) since_ = now;
  const Clock::duration waited = now - since_;
  const auto interval = std::clamp<Clock::duration>(waited / 4, ServiceThread::kLinger / 2, 1s);
  if ((waited < kPatience && !will_sleep) || now - last_wake_ < interval) return;
  if (channel_ != nullptr && channel_->wake_peer()) last_wake_ = now;
}

}  // namespace xe::rdm
