// The shared-memory transport of one endpoint. It owns the listener and a channel for each peer,
// and polls the channels in turn.
#include <unordered_map>
#include <vector>

#include "transport/shm/channel.hpp"
#include "transport/shm/listener.hpp"
#include "transport/shm/open.hpp"

namespace xe::shm {
namespace {

// The first peers get large rings, for speed. Later ones get small rings, to bound the memory used.
constexpr size_t kMaxLargeRings = 32;
constexpr RingShape kLargeRing{512, 256 * kKiB};
constexpr RingShape kSmallRing{64, 32 * kKiB};
static_assert(2 * wire::kMinPayloadLimit + kCacheLine <= kSmallRing.data_size);

// How often to check for dead peers and idle rings.
constexpr std::chrono::milliseconds kHealthPeriod{1000};

// Delays the first idle poll after a busy one. Polling again at once would take the fastbox's cache
// line back before the peer could write its reply there.
void pause_core() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

class Transport final : public transport::Transport {
 public:
  Transport(const wire::Address& self, transport::Acceptor& acceptor, WakeupSignal& wakeup)
      : events_(wakeup), self_(self), acceptor_(acceptor) {}

  // The channels are destroyed before the listener, so that a peer finds its rings marked closed
  // before it sees a socket close. Otherwise it would report a crash instead of a shutdown.
  ~Transport() override { channels_.clear(); }

  Status open() {
    auto listener = Listener::open(self_, events_);
    if (!listener) return fail(listener);
    listener_ = std::move(*listener);
    // This timer also wakes the domain. That covers one race: a producer that still reads
    // kNeverSleeps sends no wake-up for the consumer's first sleep.
    return AsyncHandler::every(kHealthPeriod, [this] { events_.raise(); })
        .map([this](AsyncHandler timer) { health_timer_ = std::move(timer); });
  }

  Result<transport::Channel*> connect(const wire::Address& peer,
                                      transport::ChannelHandler& handler) override {
    Channel& channel = add_channel(peer);
    channel.set_handler(handler);
    channel.connect_outgoing();
    return &channel;
  }

  bool poll() override {
    bool worked = false;
    if (events_.is_set()) [[unlikely]]
      worked = handle_events();
    // The loop uses an index, because a delivery may add a channel and so move the vector.
    for (size_t i = channels_.size(); i-- != 0;) worked |= channels_[i]->poll();
    if (std::exchange(just_worked_, worked) && !worked) pause_core();
    return worked;
  }

  void arm() override {
    for (const auto& channel : channels_) channel->arm();
  }

  // A packet that send() took is in the segment, which stays readable after its producer has
  // closed.
  bool drained() override { return true; }

 private:
  Channel& add_channel(const wire::Address& peer) {
    const RingShape shape = channels_.size() < kMaxLargeRings ? kLargeRing : kSmallRing;
    channels_.push_back(std::make_unique<Channel>(self_, peer, shape, events_));
    return *(by_endpoint_[peer.endpoint] = channels_.back().get());
  }

  // The slow part of poll(): attaches new rings, and reports the channels that have ended.
  //
  // The order matters. A peer can send a ring, write to it and exit before we have collected the
  // ring. So this first finds the ended channels, then collects the rings, and only then reports
  // the ends. Every packet that the peer sent is thus delivered before ChannelHandler::lost.
  [[gnu::noinline]] bool handle_events() {
    events_.clear();
    std::vector<Channel*> ended;
    const auto now = Clock::now();
    for (const auto& channel : channels_) {
      channel->release_idle_pages(now);
      if (channel->has_ended()) ended.push_back(channel.get());
    }
    auto rings = listener_->take_accepted();
    for (Listener::Accepted& accepted : rings) {
      const auto known = by_endpoint_.find(accepted.peer.endpoint);
      const bool is_new = known == by_endpoint_.end();
      Channel& channel = is_new ? add_channel(accepted.peer) : *known->second;
      if (is_new) channel.set_handler(acceptor_.accept(accepted.peer, channel));
      channel.attach_incoming(std::move(accepted.end));
    }
    for (Channel* channel : ended) channel->report_end();
    // The peer of a new ring may have gone already, so the next poll checks again.
    if (!rings.empty()) events_.set();
    return !rings.empty() || !ended.empty();
  }

  AsyncEventFlag events_;
  bool just_worked_ = false;
  std::vector<std::unique_ptr<Channel>> channels_;
  std::unordered_map<uint64_t, Channel*> by_endpoint_;
  const wire::Address& self_;
  transport::Acceptor& acceptor_;
  std::unique_ptr<Listener> listener_;
  AsyncHandler health_timer_;
};

}  // namespace

Result<std::unique_ptr<transport::Transport>> open_transport(const wire::Address& self,
                                                             transport::Acceptor& acceptor,
                                                             WakeupSignal& wakeup) {
  auto shm = std::make_unique<Transport>(self, acceptor, wakeup);
  if (const auto opened = shm->open(); !opened) return fail(opened);
  return shm;
}

}  // namespace xe::shm
