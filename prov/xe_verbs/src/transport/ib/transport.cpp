// The verbs transport of one endpoint. It polls the CQs and hands each completion to its channel,
// applies the connection manager's events, and closes channels.
#include <algorithm>
#include <thread>
#include <unordered_map>

#include "transport/ib/connection_manager.hpp"
#include "transport/ib/open.hpp"
#include "util/log.hpp"

namespace xe::ib {
namespace {

using namespace std::chrono_literals;

constexpr auto kKeepAlivePeriod = 5s;
constexpr auto kDreqTimeout = 1s;
constexpr int kCompletionsAtOnce = 32;

class Transport final : public transport::Transport {
 public:
  Transport(transport::Acceptor& acceptor, WakeupSignal& wakeup)
      : acceptor_(acceptor),
        iface_(wakeup, [this](const Channel& channel) { cm_.wake_peer(channel); }) {}
  ~Transport() override;

  Status start(const std::vector<Port>& ports, wire::Address& self);

  Result<transport::Channel*> connect(const wire::Address& peer,
                                      transport::ChannelHandler& handler) override;
  bool poll() override;
  void arm() override;
  bool drained() override;

 private:
  bool poll_cq(ibv_cq* cq);
  bool poll_other_cqs();
  void receive(const ibv_wc& completion);
  Channel* find_channel(uint32_t qp_num);
  void refill_srq();

  void progress_slow();
  void handle_cm_events();
  void accept_if_new(Channel& channel);
  void progress_closing();
  void close_all(const Error& why);

  void wait_for_dreqs();
  void handle_while_closing(const ibv_wc& completion);

  transport::Acceptor& acceptor_;
  // These three repeat what `iface_` knows, to save the fast path its indirections.
  ibv_cq* first_cq_ = nullptr;
  const Rail* first_rail_ = nullptr;
  bool has_srq_ = false;
  // A one-entry cache in front of `channels_`. Zero means empty, since no RC QP has that number.
  uint32_t last_qp_num_ = 0;
  Channel* last_channel_ = nullptr;
  std::array<ibv_wc, kCompletionsAtOnce> completions_{};

  Iface iface_;
  ConnectionManager cm_{iface_};
  // Every channel that has QPs and has not closed, by the number of its main QP.
  std::unordered_map<uint32_t, Channel*> channels_;
  std::atomic<bool> tick_due_{false};
  AsyncHandler timer_;
};

Status Transport::start(const std::vector<Port>& ports, wire::Address& self) {
  Status status = iface_.start(ports);
  if (status) status = cm_.start(self);
  if (!status) return status;
  first_rail_ = &iface_.rails().front();
  first_cq_ = first_rail_->cqs().at(0);
  has_srq_ = iface_.srq().handle() != nullptr;
  return store(timer_, AsyncHandler::every(kKeepAlivePeriod, [this] {
                 cm_.poll();
                 tick_due_ = true;
                 iface_.request_slow_progress();
               }));
}

Result<transport::Channel*> Transport::connect(const wire::Address& peer,
                                               transport::ChannelHandler& handler) {
  const auto channel = cm_.connect(peer);
  if (!channel) return fail(channel);
  (*channel)->attach(handler);
  return *channel;
}

// The fast path polls one CQ and tests one flag. Everything rare is behind that flag.
bool Transport::poll() {
  try {
    bool active = poll_cq(first_cq_);
    if (first_rail_->cqs().count() > 1 || !iface_.zcopy_ops().empty()) [[unlikely]] {
      active |= poll_other_cqs();
    }
    if (!iface_.slow_progress_requested()) [[likely]] {
      return active;
    }
    progress_slow();
    return true;
  } catch (...) {
    // Completions that were polled but not handled are lost. Their packets would be missing from
    // the stream, so no channel can go on.
    for (const auto& [qp_num, channel] : channels_) {
      channel->disconnect({FI_ENOMEM, "out of memory"});
    }
    throw;
  }
}

[[gnu::always_inline]] inline bool Transport::poll_cq(ibv_cq* cq) {
  const int count = ibv_poll_cq(cq, kCompletionsAtOnce, completions_.data());
  if (count == 0) return false;
  if (count < 0) [[unlikely]] {
    close_all({FI_EIO, "ibv_poll_cq failed"});
    return false;
  }
  for (const ibv_wc& completion : std::span(completions_.data(), count)) {
    if ((completion.wr_id & kReceiveBit) != 0) [[likely]] {
      receive(completion);
    } else {
      RcQp::complete(completion);
    }
  }
  if (iface_.srq().wants_refill()) refill_srq();
  return true;
}

[[gnu::noinline]] bool Transport::poll_other_cqs() {
  bool active = false;
  for (const Rail& rail : iface_.rails()) {
    const bool first = &rail == first_rail_;
    // The extra rails carry only the reads of zero-copy operations.
    if (!first && iface_.zcopy_ops().empty()) break;
    for (size_t index = first ? 1 : 0; index < rail.cqs().count(); ++index) {
      active |= poll_cq(rail.cqs().at(index));
    }
  }
  return active;
}

[[gnu::always_inline]] inline void Transport::receive(const ibv_wc& completion) {
  Channel* channel =
      completion.qp_num == last_qp_num_ ? last_channel_ : find_channel(completion.qp_num);
  if (channel != nullptr) channel->receive(completion);
  if (has_srq_) [[likely]] {
    iface_.srq().recycle(ReceiveBuffer::of(completion));
  } else if (channel != nullptr) {
    channel->repost(ReceiveBuffer::of(completion));
  }
}

// Looks up the channel of a QP, and caches it. A packet can overtake both the CM event that
// introduces its channel and the peer's RTU, so this catches up on either. Returns null if the
// channel has closed.
[[gnu::noinline]] Channel* Transport::find_channel(uint32_t qp_num) {
  auto found = channels_.find(qp_num);
  if (found == channels_.end()) {
    handle_cm_events();
    found = channels_.find(qp_num);
    if (found == channels_.end()) return nullptr;
  }
  Channel& channel = *found->second;
  if (channel.is_connecting()) {
    cm_.on_first_packet(channel);
    handle_cm_events();
  }
  accept_if_new(channel);
  last_qp_num_ = qp_num;
  return last_channel_ = &channel;
}

// Reposts consumed buffers to the SRQ. Any that it refuses are tried again with the next batch, and
// at every timer tick.
[[gnu::noinline]] void Transport::refill_srq() {
  const Status status = iface_.srq().refill();
  if (!status) tell_user("receive buffers could not be posted: " + status.error().cause);
}

// Does the rare work: RMA batches, CM events, keep-alives, the check for a failed NIC, and closing
// channels.
[[gnu::noinline]] void Transport::progress_slow() {
  iface_.clear_slow_progress_request();
  for (RmaConnection* connection : iface_.open_batches()) connection->close_batches();
  iface_.open_batches().clear();
  handle_cm_events();
  if (tick_due_.exchange(false)) {
    for (const auto& [qp_num, channel] : channels_) channel->on_timer();
    if (has_srq_) refill_srq();
    for (const Rail& rail : iface_.rails()) {
      if (rail.nic().failed()) close_all({FI_EIO, "the NIC " + rail.nic().name() + " has failed"});
    }
  }
  progress_closing();
}

void Transport::handle_cm_events() {
  using Kind = ConnectionManager::Event::Kind;
  for (ConnectionManager::Event& event : cm_.take_events()) {
    Channel& channel = *event.channel;
    if (event.kind == Kind::qps_created) {
      channels_.emplace(channel.qp_num(), &channel);
    } else if (event.kind == Kind::established) {
      channel.establish();
      accept_if_new(channel);
    } else {
      channel.begin_close(std::move(event.why), RejectReason::none);
    }
  }
}

// Gets a handler from the acceptor for a channel that the peer has initiated.
void Transport::accept_if_new(Channel& channel) {
  if (!channel.has_handler()) channel.attach(acceptor_.accept(channel.peer(), channel));
}

// Takes each closing channel as far through its steps as it can go now.
void Transport::progress_closing() {
  // The list is taken first, because the callbacks of one closing channel may close others.
  for (Channel* channel : iface_.take_closing()) {
    if (channel->qp_needs_error_state()) {
      cm_.disconnect(*channel);
      channel->move_qp_to_error();
    }
    if (!channel->can_close()) {
      iface_.add_closing(*channel);
      continue;
    }
    const auto found = channels_.find(channel->qp_num());
    if (found != channels_.end() && found->second == channel) channels_.erase(found);
    last_qp_num_ = 0;
    last_channel_ = nullptr;
    channel->finish_close();
  }
}

[[gnu::cold, gnu::noinline]] void Transport::close_all(const Error& why) {
  for (const auto& [qp_num, channel] : channels_) channel->begin_close(why);
  iface_.zcopy_ops().fail_all_flushes(why);
}

void Transport::arm() {
  for (const Rail& rail : iface_.rails()) {
    // If a CQ cannot be armed, wake the caller at once, or it could sleep through an arrival.
    if (!rail.cqs().arm()) iface_.wake_poller();
    if (iface_.zcopy_ops().empty()) break;
  }
}

bool Transport::drained() {
  bool all = true;
  for (const auto& [qp_num, channel] : channels_) all = channel->drained() && all;
  return all;
}

Transport::~Transport() {
  timer_ = {};
  cm_.stop();
  if (first_cq_ == nullptr) return;
  for (const auto& [qp_num, channel] : channels_) channel->send_dreq();
  wait_for_dreqs();
  cm_.send_final_rejects();
}

// Polls until each peer's NIC has acknowledged our DREQ, or that peer's own DREQ has arrived, or
// kDreqTimeout has passed.
void Transport::wait_for_dreqs() {
  const auto is_waited_for = [](const auto& entry) {
    return entry.second->is_established() &&
           entry.second->final_reject_reason() != RejectReason::none;
  };
  const Rail& rail = *first_rail_;
  const auto deadline = Clock::now() + kDreqTimeout;
  while (std::any_of(channels_.begin(), channels_.end(), is_waited_for) &&
         Clock::now() < deadline) {
    bool active = false;
    for (size_t index = 0; index < rail.cqs().count(); ++index) {
      const int count = ibv_poll_cq(rail.cqs().at(index), kCompletionsAtOnce, completions_.data());
      for (int i = 0; i < count; ++i) handle_while_closing(completions_[i]);
      active = active || count > 0;
    }
    if (!active) std::this_thread::sleep_for(100us);
  }
}

// Handles a completion during destruction. Packets are dropped, but their buffers are reposted so
// that the DREQs behind them can arrive.
void Transport::handle_while_closing(const ibv_wc& completion) {
  if ((completion.wr_id & kReceiveBit) == 0) return RcQp::retire(completion);
  const auto found = channels_.find(completion.qp_num);
  Channel* channel = found != channels_.end() ? found->second : nullptr;
  if (channel != nullptr && completion.status == IBV_WC_SUCCESS && completion.byte_len == 0) {
    channel->note_dreq_received();
  }
  if (has_srq_) {
    iface_.srq().recycle(ReceiveBuffer::of(completion));
    refill_srq();
  } else if (channel != nullptr && completion.status == IBV_WC_SUCCESS) {
    channel->repost(ReceiveBuffer::of(completion));
  }
}

}  // namespace

Result<std::unique_ptr<transport::Transport>> open_transport(wire::Address& self,
                                                             transport::Acceptor& acceptor,
                                                             WakeupSignal& wakeup) {
  const auto ports = choose_ports();
  if (!ports) return fail(ports);
  auto opened_transport = std::make_unique<Transport>(acceptor, wakeup);
  if (const Status started = opened_transport->start(*ports, self); !started) {
    // FI_ENODEV would tell the caller that there is no NIC, and FI_EAGAIN that it should retry.
    const int code = started.error().code;
    return fail(code == FI_ENODEV || code == FI_EAGAIN ? FI_EIO : code, "cannot open {}: {}",
                ports->front().name(), started.error().cause);
  }
  return opened_transport;
}

}  // namespace xe::ib
