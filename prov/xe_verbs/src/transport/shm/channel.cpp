// How a channel sends and receives packets, connects and ends. channel_read.cpp has its bulk reads.
#include "transport/shm/channel.hpp"

#include <sched.h>

#include "util/counters.hpp"
#include "util/settings.hpp"

namespace xe::shm {

Channel::Channel(const wire::Address& self, const wire::Address& peer, RingShape shape,
                 AsyncEventFlag& events)
    : self_(self), peer_(peer), shape_(shape), events_(events) {
  // A packet may take about an eighth of the data area. Several of the largest then fit at once, so
  // the producer can write one while the consumer reads another.
  payload_limit_ += shape.data_size / 8 - std::min<size_t>(shape.data_size / 8, wire::kEagerLimit);
}

Channel::~Channel() {
  while (cooperative_read_ && cooperative_read_->peer_is_writing() && !in_.socket->peer_is_gone())
    ::sched_yield();
  device_copies_.clear();
  close(kClosed);
}

bool Channel::send(const wire::Header& header, Bytes body, Bytes payload) {
  if (body.empty() && out_.ring.push_small(header, payload)) [[likely]]
    return after_push();
  return send_slow(header, body, payload);
}

// Handles a packet with a body or a large payload, and a ring that seems full or is not connected.
[[gnu::noinline]] bool Channel::send_slow(const wire::Header& header, Bytes body, Bytes payload) {
  if (!out_.socket) connect_outgoing();
  if (!out_.ring.push(header, body, payload)) return false;
  prefetching_ |= body.size() + payload.size() > Slot::kInline;
  return after_push();
}

// Wakes the consumer if it may be asleep. This and wake_consumer always return true, so that send()
// can end with a tail call and needs no stack frame.
inline bool Channel::after_push() {
  return out_.ring.control().sleep_state.load(std::memory_order_relaxed) == kNeverSleeps ||
         wake_consumer();
}

// The atomic exchange is a full fence between publishing the packet and reading the sleep state. It
// is expensive, so after_push skips it until the consumer has blocked once.
[[gnu::noinline]] bool Channel::wake_consumer() {
  if (out_.ring.control().sleep_state.exchange(kAwake) == kAsleep) {
    out_.socket->wake_peer(ControlSocket::Wake::sleepers);
  }
  return true;
}

bool Channel::wake_peer() {
  if (out_.socket) out_.socket->wake_peer(ControlSocket::Wake::service);
  return out_.socket != nullptr;
}

void Channel::arm() {
  if (in_.socket) in_.ring.control().sleep_state.store(kAsleep);
}

void Channel::receive(uint32_t max_packets) try {
  transport::ChannelHandler& handler = *handler_;
  const bool valid = in_.ring.drain(
      max_packets,
      [&](const wire::Header& header, Bytes payload) { handler.deliver(header, payload); },
      [this](Slot& fastbox) { out_.ring.acquire_fastbox(fastbox, side()); });
  if (!valid) abort_receiving(EPROTO, "a packet lies outside its ring");
} catch (...) {
  abort_receiving(FI_ENOMEM, "out of memory");
  throw;
}

// Disconnects after a packet was lost. The packets behind it are discarded, because they would
// otherwise match the receive that was meant for it.
[[gnu::cold, gnu::noinline]] void Channel::abort_receiving(int code, const char* cause) {
  in_.ring.stop();
  disconnect({code, cause});
}

void Channel::connect_outgoing() {
  if (failure_ || ended_) return;
  auto end = connect_ring(self_, peer_, shape_, events_);
  if (end) {
    out_ = std::move(*end);
    count(Counter::connections);
    set_up_fastbox();
  } else if (end.error().code == FI_ECONNREFUSED) {
    disconnect({FI_ECONNREFUSED, "its endpoint is closed, or its process has ended"});
  } else if (end.error().code != FI_EAGAIN) {
    disconnect(end.error());
  }
}

void Channel::attach_incoming(RingEnd<Consumer> end) {
  if (in_.socket || ended_) return;
  in_ = std::move(end);
  set_up_fastbox();
}

// Starts using the fastbox once both rings exist. It lies in the lower endpoint's outgoing ring.
// The higher endpoint owns it first, provided that the lower one has offered it. A channel from an
// endpoint to itself has no fastbox.
void Channel::set_up_fastbox() {
  if (!in_.socket || !out_.socket || self_.endpoint == peer_.endpoint) return;
  if (side() == kLower) return in_.ring.attach_fastbox(out_.ring.control().fastbox, kHigher);
  Slot& fastbox = in_.ring.control().fastbox;
  if (fastbox.sequence.load(std::memory_order_relaxed) != kOffered) return;
  in_.ring.attach_fastbox(fastbox, kLower);
  out_.ring.acquire_fastbox(fastbox, kHigher);
}

void Channel::release_idle_pages(Clock::time_point now) {
  const uint64_t written = out_.ring.data_written();
  if (std::exchange(written_at_last_check_, written) != written) idle_since_ = now;
  if (now - idle_since_ >= settings().cache_idle) out_.ring.release_data();
}

void Channel::disconnect(Error why) {
  if (!failure_) failure_ = std::move(why);
  out_.ring.stop();
  events_.raise();
}

// Tells the peer that this side has ended. The stores are sequentially consistent for the sake of
// check_source: a peer that reads our memory and then finds the ring still open knows that we had
// not yet reused that memory.
void Channel::close(EndState state) {
  if (ended_) return;
  ended_ = true;
  out_.ring.stop();
  if (out_.socket) out_.ring.control().producer_state = state;
  if (in_.socket) in_.ring.control().consumer_state = state;
}

bool Channel::has_ended() const {
  if (ended_) return false;
  return failure_ || in_.ring.control().producer_state != kOpen ||
         out_.ring.control().consumer_state != kOpen ||
         (in_.socket && in_.socket->peer_is_gone()) || (out_.socket && out_.socket->peer_is_gone());
}

// Chooses the most informative cause. A local failure comes first, except for a refused connect,
// which the state that the peer left in a ring may explain better.
Error Channel::end_cause() const {
  const EndState state =
      std::max(in_.ring.control().producer_state.load(), out_.ring.control().consumer_state.load());
  if (failure_ && failure_->code != FI_ECONNREFUSED) return *failure_;
  if (state == kClosed) return {FI_ESHUTDOWN, "it has closed its endpoint"};
  if (state == kAborted) return {FI_ECONNABORTED, "it has given up the connection"};
  if (failure_) return *failure_;
  if (out_.socket && !out_.socket->reject_reason().empty()) {
    return {FI_ECONNREFUSED, "it refused the connection: " + out_.socket->reject_reason()};
  }
  return {FI_ECONNRESET, "its process has ended, or has dropped the connection"};
}

void Channel::report_end() {
  if (in_.socket) receive(in_.ring.capacity() + 1);
  const Error why = end_cause();
  close(kAborted);
  in_.ring.detach_fastbox();
  in_.ring.stop();
  release_rings();
  handler_->lost(why);
}

// Unmaps the rings of a channel that has ended, except where a copy by either side still needs one.
void Channel::release_rings() {
  if (accesses_ == 0) out_ = {};
  if (!reading_ && has_stopped(UINT64_MAX)) in_ = {};
}

}  // namespace xe::shm
