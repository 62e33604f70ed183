// A channel's packets and its life; reads.cpp has its bulk transfers.
#include "transport/shm/channel.hpp"

#include <sched.h>

#include "util/counters.hpp"
#include "util/settings.hpp"

namespace xe::shm {

Channel::Channel(const wire::Address& self, const wire::Address& peer, RingShape shape,
                 Attention& attention)
    : self_(self), peer_(peer), shape_(shape), attention_(attention) {
  // Several of the largest packets fit at once, so that the two sides copy at the same time.
  payload_limit_ += shape.data_size / 8 - std::min<size_t>(shape.data_size / 8, wire::kEagerLimit);
}

Channel::~Channel() {
  while (shared_read_ && shared_read_->is_being_helped() && !in_.line->is_dead()) ::sched_yield();
  close(kClosed);
}

bool Channel::send(const wire::Header& header, Bytes body, Bytes payload) {
  if (body.empty() && out_.ring.push_small(header, payload)) [[likely]]
    return after_push();
  return send_slowly(header, body, payload);
}

[[gnu::noinline]] bool Channel::send_slowly(const wire::Header& header, Bytes body, Bytes payload) {
  if (!out_.line) call_peer();
  if (!out_.ring.push(header, body, payload)) return false;
  claiming_ |= body.size() + payload.size() > Slot::kInline;
  return after_push();
}

// Both return true, so that send() can end in them and need no frame.
inline bool Channel::after_push() {
  return out_.ring.control().wake.load(std::memory_order_relaxed) == kNeverSleeps ||
         wake_consumer();
}

// The exchange orders the packet before the look at the flag. It is dear, so only consumers that
// have ever slept are paid it.
[[gnu::noinline]] bool Channel::wake_consumer() {
  if (out_.ring.control().wake.exchange(kAwake) == kAsleep) out_.line->wake_peer();
  return true;
}

void Channel::arm() {
  if (in_.line) in_.ring.control().wake.store(kAsleep);
}

void Channel::receive(uint32_t most) try {
  transport::ChannelHandler& listener = *listener_;
  const bool sound = in_.ring.drain(
      most, [&](const wire::Header& header, Bytes payload) { listener.deliver(header, payload); },
      [this](Slot& shuttle) { out_.ring.take_turn(shuttle, side()); });
  if (!sound) break_off({EPROTO, "a packet lies outside its ring"});
} catch (...) {
  break_off({FI_ENOMEM, "out of memory"});
  throw;
}

// A packet is lost, and those behind it would take its place in the matching.
void Channel::break_off(Error why) {
  in_.ring.stop();
  disconnect(std::move(why));
}

void Channel::call_peer() {
  if (failure_ || ended_) return;
  auto lane = call(self_, peer_, shape_, attention_);
  if (lane) {
    out_ = std::move(*lane);
    count(Counter::connections);
    pair_rings();
  } else if (lane.error().code == FI_ECONNREFUSED) {
    disconnect({FI_ECONNREFUSED, "its endpoint is closed, or its process has ended"});
  } else if (lane.error().code != FI_EAGAIN) {
    disconnect(lane.error());
  }
}

void Channel::adopt(Lane<Consumer> lane) {
  if (in_.line || ended_) return;
  in_ = std::move(lane);
  pair_rings();
}

// The higher endpoint has the shuttle's first turn, if the lower has offered to watch it.
void Channel::pair_rings() {
  if (!in_.line || !out_.line || self_.endpoint == peer_.endpoint) return;
  if (side() == kLower) return in_.ring.watch_shuttle(out_.ring.control().shuttle, kHigher);
  Slot& shuttle = in_.ring.control().shuttle;
  if (shuttle.sequence.load(std::memory_order_relaxed) != kOffered) return;
  in_.ring.watch_shuttle(shuttle, kLower);
  out_.ring.take_turn(shuttle, kHigher);
}

void Channel::rest(Clock::time_point now) {
  const uint64_t written = out_.ring.data_written();
  if (std::exchange(written_at_last_look_, written) != written) idle_since_ = now;
  if (now - idle_since_ >= settings().cache_idle) out_.ring.release_data();
}

void Channel::disconnect(Error why) {
  if (!failure_) failure_ = std::move(why);
  out_.ring.stop();
  attention_.raise();
}

// Sequentially consistent, so that a peer which has read our memory and then finds the ring open
// read it before we could reuse it.
void Channel::close(Closure closure) {
  if (ended_) return;
  ended_ = true;
  out_.ring.stop();
  if (out_.line) out_.ring.control().producer_closure = closure;
  if (in_.line) in_.ring.control().consumer_closure = closure;
}

bool Channel::has_ended() const {
  if (ended_) return false;
  return failure_ || in_.ring.control().producer_closure != kOpen ||
         out_.ring.control().consumer_closure != kOpen || (in_.line && in_.line->is_dead()) ||
         (out_.line && out_.line->is_dead());
}

Error Channel::why_ended() const {
  const Closure closure = std::max(in_.ring.control().producer_closure.load(),
                                   out_.ring.control().consumer_closure.load());
  if (failure_ && failure_->code != FI_ECONNREFUSED) return *failure_;
  if (closure == kClosed) return {FI_ESHUTDOWN, "it has closed its endpoint"};
  if (closure == kGivenUp) return {FI_ECONNABORTED, "it has given up the connection"};
  if (failure_) return *failure_;
  if (out_.line && !out_.line->refusal().empty()) {
    return {FI_ECONNREFUSED, "it refused the connection: " + out_.line->refusal()};
  }
  return {FI_ECONNRESET, "its process has ended, or has dropped the connection"};
}

void Channel::report_end() {
  if (in_.line) receive(in_.ring.capacity() + 1);
  const Error why = why_ended();
  close(kGivenUp);
  in_.ring.forget_shuttle();
  out_ = {};
  if (!reading_) in_ = {};  // Else move_bulk lets it go.
  listener_->lost(why);
}

}  // namespace xe::shm
