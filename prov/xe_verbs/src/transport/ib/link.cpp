// The verbs link of one endpoint: it polls, and hands each completion to its channel.
#include <algorithm>
#include <thread>
#include <unordered_map>

#include "transport/ib/connector.hpp"
#include "transport/ib/open.hpp"
#include "util/log.hpp"

namespace xe::ib {
namespace {

using namespace std::chrono_literals;

constexpr auto kKeepAlivePeriod = 5s;
constexpr auto kGoodbyePatience = 1s;
constexpr int kCompletionsAtOnce = 32;

class Transport final : public transport::Transport {
 public:
  Transport(transport::Acceptor& acceptor, WakeupSignal& wakeup)
      : acceptor_(acceptor), commons_(wakeup) {}
  ~Transport() override;

  Status start(const std::vector<Port>& ports, wire::Address& self);

  Result<transport::Channel*> connect(const wire::Address& peer,
                                      transport::ChannelHandler& listener) override;
  bool poll() override;
  void arm() override;
  bool drained() override;

 private:
  bool poll_queue(ibv_cq* queue);
  bool poll_other_queues();
  void receive(const ibv_wc& completion);
  Channel* find_receiver(uint32_t queue_pair);
  void refill();

  void attend();
  void read_news();
  void announce(Channel& channel);
  void close_ending();
  void end_all(const Error& why);

  void wait_for_goodbyes();
  void take_while_closing(const ibv_wc& completion);

  transport::Acceptor& acceptor_;
  ibv_cq* first_queue_ = nullptr;
  const Rail* first_rail_ = nullptr;
  bool shares_receives_ = false;
  // The channel that received last. No queue pair has the number zero.
  uint32_t recent_pair_ = 0;
  Channel* recent_ = nullptr;
  std::array<ibv_wc, kCompletionsAtOnce> completions_{};

  Commons commons_;
  Connector connector_{commons_};
  std::unordered_map<uint32_t, Channel*> channels_;  // By queue pair, until closed.
  std::atomic<bool> tick_due_{false};
  AsyncHandler clock_;
};

Status Transport::start(const std::vector<Port>& ports, wire::Address& self) {
  Status status = commons_.start(ports);
  if (status) status = connector_.start(self);
  if (!status) return status;
  first_rail_ = &commons_.rails.front();
  first_queue_ = first_rail_->queue(0);
  shares_receives_ = commons_.shared_receives.queue() != nullptr;
  return keep(clock_, AsyncHandler::every(kKeepAlivePeriod, [this] {
                connector_.look();
                tick_due_ = true;
                commons_.call_attention();
              }));
}

Result<transport::Channel*> Transport::connect(const wire::Address& peer,
                                               transport::ChannelHandler& listener) {
  const auto channel = connector_.call(peer);
  if (!channel) return fail(channel);
  (*channel)->attach(listener);
  return *channel;
}

bool Transport::poll() {
  try {
    bool active = poll_queue(first_queue_);
    if (first_rail_->queue_count() > 1 || !commons_.transfers.empty()) [[unlikely]] {
      active |= poll_other_queues();
    }
    if (!commons_.attention.load(std::memory_order_relaxed)) [[likely]] {
      return active;
    }
    attend();
    return true;
  } catch (...) {
    // Completions that were taken and not handled would leave gaps among the packets.
    for (const auto& [pair, channel] : channels_) channel->disconnect({FI_ENOMEM, "out of memory"});
    throw;
  }
}

[[gnu::always_inline]] inline bool Transport::poll_queue(ibv_cq* queue) {
  const int count = ibv_poll_cq(queue, kCompletionsAtOnce, completions_.data());
  if (count == 0) return false;
  if (count < 0) [[unlikely]] {
    end_all({FI_EIO, "ibv_poll_cq failed"});
    return false;
  }
  for (const ibv_wc& completion : std::span(completions_.data(), count)) {
    if ((completion.wr_id & kReceiveMark) != 0) [[likely]] {
      receive(completion);
    } else {
      Lane::complete(completion);
    }
  }
  if (commons_.shared_receives.wants_refill()) refill();
  return true;
}

[[gnu::noinline]] bool Transport::poll_other_queues() {
  bool active = false;
  for (const Rail& rail : commons_.rails) {
    const bool first = &rail == first_rail_;
    if (!first && commons_.transfers.empty()) break;  // Nothing else goes over the other rails.
    for (size_t index = first ? 1 : 0; index < rail.queue_count(); ++index) {
      active |= poll_queue(rail.queue(index));
    }
  }
  return active;
}

[[gnu::always_inline]] inline void Transport::receive(const ibv_wc& completion) {
  Channel* channel = completion.qp_num == recent_pair_ ? recent_ : find_receiver(completion.qp_num);
  if (channel != nullptr) channel->receive(completion);
  if (shares_receives_) [[likely]] {
    commons_.shared_receives.recycle(ReceiveBuffer::of(completion));
  } else if (channel != nullptr) {
    channel->repost(ReceiveBuffer::of(completion));
  }
}

// A packet can come before the news of its channel, and before the peer's last greeting.
[[gnu::noinline]] Channel* Transport::find_receiver(uint32_t queue_pair) {
  auto found = channels_.find(queue_pair);
  if (found == channels_.end()) {
    read_news();
    found = channels_.find(queue_pair);
    if (found == channels_.end()) return nullptr;
  }
  Channel& channel = *found->second;
  if (channel.is_connecting()) {
    connector_.confirm(channel);
    read_news();
  }
  announce(channel);
  recent_pair_ = queue_pair;
  return recent_ = &channel;
}

// Buffers that the NIC refuses are offered again with the next batch, and at every tick.
[[gnu::noinline]] void Transport::refill() {
  const Status status = commons_.shared_receives.refill();
  if (!status) tell_user("receive buffers could not be posted: " + status.error().cause);
}

[[gnu::noinline]] void Transport::attend() {
  commons_.attention.exchange(false);
  read_news();
  if (tick_due_.exchange(false)) {
    for (const auto& [pair, channel] : channels_) channel->tick();
    if (shares_receives_) refill();
    for (const Rail& rail : commons_.rails) {
      if (rail.nic().failed()) end_all({FI_EIO, "the NIC " + rail.nic().name() + " has failed"});
    }
  }
  close_ending();
}

void Transport::read_news() {
  using Kind = Connector::News::Kind;
  for (Connector::News& news : connector_.take_news()) {
    Channel& channel = *news.channel;
    if (news.kind == Kind::made) {
      channels_.emplace(channel.queue_pair(), &channel);
    } else if (news.kind == Kind::opened) {
      channel.open();
      announce(channel);
    } else {
      channel.end(std::move(news.why), Refusal::none);
    }
  }
}

void Transport::announce(Channel& channel) {
  if (!channel.has_listener()) channel.attach(acceptor_.accept(channel.peer(), channel));
}

void Transport::close_ending() {
  // What is told of a channel's end may end others.
  for (Channel* channel : std::exchange(commons_.ending, {})) {
    if (channel->needs_halt()) {
      connector_.forget(*channel);
      channel->halt();
    }
    if (!channel->can_close()) {
      commons_.ending.push_back(channel);
      continue;
    }
    const auto found = channels_.find(channel->queue_pair());
    if (found != channels_.end() && found->second == channel) channels_.erase(found);
    recent_pair_ = 0;
    recent_ = nullptr;
    channel->close();
  }
}

[[gnu::cold, gnu::noinline]] void Transport::end_all(const Error& why) {
  for (const auto& [pair, channel] : channels_) channel->end(why);
  commons_.transfers.give_up_flushes(why);
}

void Transport::arm() {
  for (const Rail& rail : commons_.rails) {
    if (!rail.arm()) commons_.wakeup.notify();  // Better not to sleep than to sleep unwarned.
    if (commons_.transfers.empty()) break;
  }
}

bool Transport::drained() {
  bool all = true;
  for (const auto& [pair, channel] : channels_) all = channel->drained() && all;
  return all;
}

Transport::~Transport() {
  clock_ = {};
  connector_.stop();
  if (first_queue_ == nullptr) return;
  for (const auto& [pair, channel] : channels_) channel->say_goodbye();
  wait_for_goodbyes();
  connector_.send_last_words();
}

// Until each peer's NIC has taken our goodbye, or its own has come.
void Transport::wait_for_goodbyes() {
  const auto is_waited_for = [](const auto& entry) {
    return entry.second->is_open() && entry.second->unsaid_goodbye() != Refusal::none;
  };
  const Rail& rail = *first_rail_;
  const auto deadline = Clock::now() + kGoodbyePatience;
  while (std::any_of(channels_.begin(), channels_.end(), is_waited_for) &&
         Clock::now() < deadline) {
    bool active = false;
    for (size_t index = 0; index < rail.queue_count(); ++index) {
      const int count = ibv_poll_cq(rail.queue(index), kCompletionsAtOnce, completions_.data());
      for (int i = 0; i < count; ++i) take_while_closing(completions_[i]);
      active = active || count > 0;
    }
    if (!active) std::this_thread::sleep_for(100us);
  }
}

// Packets are dropped, but their buffers go back, for the goodbyes behind them.
void Transport::take_while_closing(const ibv_wc& completion) {
  if ((completion.wr_id & kReceiveMark) == 0) return Lane::retire(completion);
  const auto found = channels_.find(completion.qp_num);
  Channel* channel = found != channels_.end() ? found->second : nullptr;
  if (channel != nullptr && completion.status == IBV_WC_SUCCESS && completion.byte_len == 0) {
    channel->hear_goodbye();
  }
  if (shares_receives_) {
    commons_.shared_receives.recycle(ReceiveBuffer::of(completion));
    refill();
  } else if (channel != nullptr && completion.status == IBV_WC_SUCCESS) {
    channel->repost(ReceiveBuffer::of(completion));
  }
}

}  // namespace

Result<std::unique_ptr<transport::Transport>> open_link(wire::Address& self,
                                                        transport::Acceptor& acceptor,
                                                        WakeupSignal& wakeup) {
  const auto ports = choose_ports();
  if (!ports) return fail(ports);
  auto link = std::make_unique<Transport>(acceptor, wakeup);
  if (const Status started = link->start(*ports, self); !started) {
    // The NIC is there, so this must not read as its absence.
    const int code = started.error().code;
    return fail(code == FI_ENODEV || code == FI_EAGAIN ? FI_EIO : code, "cannot open {}: {}",
                ports->front().name(), started.error().cause);
  }
  return link;
}

}  // namespace xe::ib
