#include "transport/shm/open.hpp"

#include <unordered_map>
#include <vector>

#include "transport/shm/channel.hpp"

namespace xe::shm {
namespace {

// The first peers get rings sized for speed; past them, memory for each peer matters more.
constexpr size_t kRoomyPeers = 32;
constexpr RingShape kRoomy{512, 256 * kKiB};
constexpr RingShape kCompact{64, 32 * kKiB};
static_assert(2 * wire::kMinPayloadLimit + kCacheLine <= kCompact.data_size);

constexpr std::chrono::milliseconds kHealthPeriod{1000};

// Looking again at once would take a shuttle's line back before the peer can answer in it.
void pause_core() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

class Transport final : public transport::Transport {
 public:
  Transport(const wire::Address& self, transport::Acceptor& acceptor, WakeupSignal& wakeup)
      : attention_{wakeup}, self_(self), acceptor_(acceptor) {}

  // Peers must find the rings marked closed before any socket hangs up.
  ~Transport() override { channels_.clear(); }

  Status open() {
    auto doorway = Doorway::open(self_, attention_);
    if (!doorway) return fail(doorway);
    doorway_ = std::move(*doorway);
    // The ring also ends a first sleep that a producer missed, not yet knowing that we sleep.
    return AsyncHandler::every(kHealthPeriod, [this] { attention_.raise(); })
        .map([this](AsyncHandler watch) { health_ = std::move(watch); });
  }

  Result<transport::Channel*> connect(const wire::Address& peer,
                                      transport::ChannelHandler& listener) override {
    Channel& channel = add_channel(peer);
    channel.set_listener(listener);
    channel.call_peer();
    return &channel;
  }

  bool poll() override {
    bool worked = false;
    if (attention_.raised.load(std::memory_order_relaxed)) [[unlikely]]
      worked = attend();
    // By index: a delivery may add channels.
    for (size_t i = channels_.size(); i-- != 0;) worked |= channels_[i]->poll();
    if (std::exchange(just_worked_, worked) && !worked) pause_core();
    return worked;
  }

  void arm() override {
    for (const auto& channel : channels_) channel->arm();
  }

  // A ring outlives its producer.
  bool drained() override { return true; }

 private:
  Channel& add_channel(const wire::Address& peer) {
    const RingShape shape = channels_.size() < kRoomyPeers ? kRoomy : kCompact;
    channels_.push_back(std::make_unique<Channel>(self_, peer, shape, attention_));
    return *(by_endpoint_[peer.endpoint] = channels_.back().get());
  }

  [[gnu::noinline]] bool attend() {
    attention_.raised = false;
    std::vector<Channel*> ended;
    const auto now = Clock::now();
    for (const auto& channel : channels_) {
      channel->rest(now);
      if (channel->has_ended()) ended.push_back(channel.get());
    }
    auto callers = doorway_->take_callers();
    for (Doorway::Caller& caller : callers) {
      const auto known = by_endpoint_.find(caller.address.endpoint);
      const bool is_new = known == by_endpoint_.end();
      Channel& channel = is_new ? add_channel(caller.address) : *known->second;
      if (is_new) channel.set_listener(acceptor_.accept(caller.address, channel));
      channel.adopt(std::move(caller.lane));
    }
    for (Channel* channel : ended) channel->report_end();
    // A caller may have hung up already.
    if (!callers.empty()) attention_.raised = true;
    return !callers.empty() || !ended.empty();
  }

  Attention attention_;
  bool just_worked_ = false;
  std::vector<std::unique_ptr<Channel>> channels_;
  std::unordered_map<uint64_t, Channel*> by_endpoint_;
  const wire::Address& self_;
  transport::Acceptor& acceptor_;
  std::unique_ptr<Doorway> doorway_;
  AsyncHandler health_;
};

}  // namespace

Result<std::unique_ptr<transport::Transport>> open_link(const wire::Address& self,
                                                        transport::Acceptor& acceptor,
                                                        WakeupSignal& wakeup) {
  auto link = std::make_unique<Transport>(self, acceptor, wakeup);
  if (const auto opened = link->open(); !opened) return fail(opened);
  return link;
}

}  // namespace xe::shm
