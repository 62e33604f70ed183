// The verbs transport of one endpoint. It polls the CQs and hands each completion to its channel,
// applies the connection manager's events, and runs the channels' timers.
#include <algorithm>
#include <thread>
#include <unordered_map>

#include "transport/ib/connection_manager.hpp"
#include "transport/ib/idle_connections.hpp"
#include "transport/ib/open.hpp"
#include "util/log.hpp"

namespace xe::ib {
namespace {

using namespace std::chrono_literals;

constexpr auto kTickPeriod = 1s;
// More silent peers than this are probed over several ticks.
constexpr size_t kProbesPerTick = 128;
constexpr auto kIdleSearchPeriod = 2ms;
constexpr auto kDreqTimeout = 1s;
constexpr int kCompletionsAtOnce = 32;

// QP numbers are unique only within a NIC.
uint64_t qp_key(size_t rail, uint32_t qp_num) { return rail << 32 | qp_num; }

class Transport final : public transport::Transport {
 public:
  Transport(transport::Acceptor& acceptor, WakeupSignal& wakeup)
      : acceptor_(acceptor),
        iface_(wakeup, cm_, [this](const Channel& channel) { forget_qp(channel); }) {}
  ~Transport() override;

  Status start(const std::vector<Port>& ports, wire::Address& self);

  Result<transport::Channel*> connect(const wire::Address& peer,
                                      transport::ChannelHandler& handler) override;
  bool poll() override;
  void arm() override;
  bool drained() override;
  void disable_p2p() override { iface_.disable_p2p(); }

 private:
  bool polls_extra_rails() { return has_packets_on_extra_rails_ || !iface_.zcopy_ops().empty(); }
  bool poll_first_cq();
  bool poll_other_cqs();
  bool poll_cq(Rail& rail, ibv_cq* cq);
  void on_poll_failed(const Rail& rail);
  Channel* find_channel(size_t rail, uint32_t qp_num);
  void forget_qp(const Channel& channel);
  static void refill(Srq& srq);

  void progress_slow();
  void empty_cqs();
  void on_tick();
  void handle_cm_events();
  void attach(Channel& channel, transport::ChannelHandler& handler);
  void accept_if_new(Channel& channel);
  void close_all(const Error& why);

  void wait_for_dreqs();
  void handle_while_closing(Rail& rail, const ibv_wc& completion);

  transport::Acceptor& acceptor_;
  // These three repeat what `iface_` knows, to save the fast path its indirections.
  ibv_cq* first_cq_ = nullptr;
  Rail* first_rail_ = nullptr;
  Srq* first_srq_ = nullptr;  // It is null if the NIC has none.
  bool has_packets_on_extra_rails_ = false;
  // A one-entry cache in front of `by_qp_`, for the first rail. No RC QP has the number zero.
  uint32_t last_qp_num_ = 0;
  Channel* last_channel_ = nullptr;
  std::array<ibv_wc, kCompletionsAtOnce> completions_{};

  Iface iface_;
  ConnectionManager cm_{iface_};
  // Every channel that has a handler, and every one whose main QP can receive.
  std::vector<Channel*> channels_;
  std::unordered_map<uint64_t, Channel*> by_qp_;
  bool has_new_qps_ = false;
  Clock::time_point next_idle_search_;
  std::atomic<bool> tick_due_{false};
  AsyncHandler timer_;
};

Status Transport::start(const std::vector<Port>& ports, wire::Address& self) {
  Status status = iface_.start(ports);
  if (status) status = cm_.start(self);
  if (!status) return status;
  first_rail_ = &iface_.rails().front();
  first_cq_ = first_rail_->cqs().at(0);
  if (first_rail_->packets().srq.handle() != nullptr) first_srq_ = &first_rail_->packets().srq;
  return store(timer_, AsyncHandler::every(kTickPeriod, [this] {
                 cm_.poll();
                 tick_due_ = true;
                 iface_.request_slow_progress();
               }));
}

Result<transport::Channel*> Transport::connect(const wire::Address& peer,
                                               transport::ChannelHandler& handler) {
  const auto channel = cm_.channel_to(peer);
  if (!channel) return fail(channel);
  attach(**channel, handler);
  (*channel)->request_connection();
  return *channel;
}

// The fast path polls one CQ and tests one flag. Everything rare is behind that flag.
bool Transport::poll() {
  try {
    bool active = poll_first_cq();
    if (first_rail_->cqs().count() > 1 || polls_extra_rails()) [[unlikely]] {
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
    for (const auto& [key, channel] : by_qp_) channel->disconnect({FI_ENOMEM, "out of memory"});
    throw;
  }
}

[[gnu::always_inline]] inline bool Transport::poll_first_cq() {
  const int count = ibv_poll_cq(first_cq_, kCompletionsAtOnce, completions_.data());
  if (count == 0) return false;
  if (count < 0) [[unlikely]] {
    on_poll_failed(*first_rail_);
    return false;
  }
  for (const ibv_wc& completion : std::span(completions_.data(), count)) {
    if ((completion.wr_id & kReceiveBit) == 0) [[unlikely]] {
      RcQp::complete(completion);
      continue;
    }
    Channel* channel =
        completion.qp_num == last_qp_num_ ? last_channel_ : find_channel(0, completion.qp_num);
    if (channel != nullptr) channel->receive(completion);
    if (first_srq_ != nullptr) [[likely]] {
      first_srq_->recycle(ReceiveBuffer::of(completion));
    } else if (channel != nullptr) {
      channel->repost(completion);
    }
  }
  if (first_srq_ != nullptr && first_srq_->wants_refill()) refill(*first_srq_);
  return true;
}

[[gnu::noinline]] bool Transport::poll_other_cqs() {
  bool active = false;
  for (Rail& rail : iface_.rails()) {
    const bool first = &rail == first_rail_;
    if (!first && !polls_extra_rails()) break;
    for (size_t index = first ? 1 : 0; index < rail.cqs().count(); ++index) {
      active |= poll_cq(rail, rail.cqs().at(index));
    }
  }
  return active;
}

// Does for any CQ what poll_first_cq does.
bool Transport::poll_cq(Rail& rail, ibv_cq* cq) {
  const int count = ibv_poll_cq(cq, kCompletionsAtOnce, completions_.data());
  if (count < 0) on_poll_failed(rail);
  for (const ibv_wc& completion : std::span(completions_.data(), std::max(count, 0))) {
    if ((completion.wr_id & kReceiveBit) == 0) {
      RcQp::complete(completion);
      continue;
    }
    Channel* channel = find_channel(rail.index(), completion.qp_num);
    if (channel != nullptr) channel->receive(completion);
    Srq& srq = rail.packets().srq;
    if (srq.handle() != nullptr) {
      srq.recycle(ReceiveBuffer::of(completion));
      if (srq.wants_refill()) refill(srq);
    } else if (channel != nullptr) {
      channel->repost(completion);
    }
  }
  return count > 0;
}

// The channels on a NIC that has failed move to other rails at the next tick.
[[gnu::cold, gnu::noinline]] void Transport::on_poll_failed(const Rail& rail) {
  if (!rail.nic().failed()) close_all({FI_EIO, "ibv_poll_cq failed"});
}

// Looks up the channel of a QP, and caches it. A packet can overtake both the CM event that
// introduces its QP and the peer's RTU, so this catches up on either. Returns null if the QP has
// been destroyed.
[[gnu::noinline]] Channel* Transport::find_channel(size_t rail, uint32_t qp_num) {
  auto found = by_qp_.find(qp_key(rail, qp_num));
  if (found == by_qp_.end()) {
    handle_cm_events();
    found = by_qp_.find(qp_key(rail, qp_num));
    if (found == by_qp_.end()) return nullptr;
  }
  Channel& channel = *found->second;
  if (channel.awaits_rtu()) {
    cm_.on_first_packet(channel);
    handle_cm_events();
  }
  accept_if_new(channel);
  if (rail == 0) {
    last_qp_num_ = qp_num;
    last_channel_ = &channel;
  }
  return &channel;
}

void Transport::forget_qp(const Channel& channel) {
  const auto found = by_qp_.find(qp_key(channel.rail_index(), channel.qp_num()));
  if (found != by_qp_.end() && found->second == &channel) by_qp_.erase(found);
  last_qp_num_ = 0;
  last_channel_ = nullptr;
}

// Reposts consumed buffers to the SRQ. Any that it refuses are tried again with the next batch, and
// on the first rail at every tick.
[[gnu::noinline]] void Transport::refill(Srq& srq) {
  const Status status = srq.refill();
  if (!status) tell_user("receive buffers could not be posted: " + status.error().cause);
}

// Does the rare work: RMA batches, CM events, timers, and the closing of idle or broken QPs.
[[gnu::noinline]] void Transport::progress_slow() {
  iface_.clear_slow_progress_request();
  for (RmaConnection* connection : iface_.open_batches()) connection->close_batches();
  iface_.open_batches().clear();
  const bool tick = tick_due_.load(std::memory_order_relaxed) && tick_due_.exchange(false);
  handle_cm_events();
  if (tick && iface_.closing_count() != 0) empty_cqs();
  if (tick) on_tick();
  if (const bool is_short = iface_.take_qp_shortage(); is_short || tick || has_new_qps_) {
    if (const auto now = Clock::now(); now >= next_idle_search_) {
      next_idle_search_ = now + kIdleSearchPeriod;
      close_idle_connections(iface_, channels_, is_short);
    }
    has_new_qps_ = false;
  }
  // The list is taken first, because the callbacks of one closing channel may close others.
  for (Channel* channel : iface_.take_closing()) {
    if (!channel->progress_draining(tick)) iface_.keep_closing(*channel);
  }
}

// A draining channel stops waiting for its marker after a few ticks, and by then none of its
// packets may be left in a CQ. The bound is only against peers that never pause.
void Transport::empty_cqs() {
  constexpr int kMaxPolls = 4096;
  for (int polls = 0; polls < kMaxPolls; ++polls) {
    const bool active = poll_cq(*first_rail_, first_cq_);
    if (!poll_other_cqs() && !active) return;
  }
}

void Transport::on_tick() {
  size_t probes = 0;
  // The loop uses an index, because a callback may add a channel and so move the vector.
  for (size_t i = channels_.size(); i-- != 0;) {
    if (channels_[i]->on_tick(probes < kProbesPerTick)) ++probes;
  }
  iface_.zcopy_ops().interrupt_flushes_on_failed_nics();
  if (first_srq_ != nullptr && !first_rail_->nic().failed()) refill(*first_srq_);
  if (std::ranges::all_of(iface_.rails(), [](const Rail& rail) { return rail.nic().failed(); })) {
    close_all({FI_EIO, "the NIC " + first_rail_->nic().name() + " has failed"});
  }
}

void Transport::handle_cm_events() {
  for (CmEvent& event : cm_.take_events()) {
    Channel& channel = *event.channel;
    if (channel.is_closed()) continue;
    switch (event.kind) {
      case CmEvent::Kind::qp_connected:
        channel.on_qp_connected(event.path, event.peer);
        by_qp_[qp_key(channel.rail_index(), channel.qp_num())] = &channel;
        has_packets_on_extra_rails_ |= channel.rail_index() != 0;
        has_new_qps_ = true;
        break;
      case CmEvent::Kind::established:
        channel.establish();
        accept_if_new(channel);
        break;
      case CmEvent::Kind::drain:
        channel.on_drain_requested();
        break;
      case CmEvent::Kind::peer_closed:
        channel.on_peer_closed(event.peer.packets_received);
        break;
      case CmEvent::Kind::silent:
        channel.on_peer_silent(std::move(event.why));
        break;
      case CmEvent::Kind::disconnected:
        channel.begin_close(std::move(event.why), RejectReason::none);
        break;
    }
  }
}

void Transport::attach(Channel& channel, transport::ChannelHandler& handler) {
  channels_.push_back(&channel);
  channel.attach(handler);
}

// Gets a handler from the acceptor for a channel that the peer has initiated.
void Transport::accept_if_new(Channel& channel) {
  if (!channel.has_handler()) attach(channel, acceptor_.accept(channel.peer(), channel));
}

[[gnu::cold, gnu::noinline]] void Transport::close_all(const Error& why) {
  for (Channel* channel : channels_) channel->begin_close(why);
  iface_.zcopy_ops().fail_all_flushes(why);
}

void Transport::arm() {
  for (const Rail& rail : iface_.rails()) {
    // If a CQ cannot be armed, wake the caller at once, or it could sleep through an arrival.
    if (!rail.nic().failed() && !rail.cqs().arm()) iface_.wake_poller();
    if (!polls_extra_rails()) break;
  }
}

bool Transport::drained() {
  bool all = true;
  for (Channel* channel : channels_) all = channel->drained() && all;
  return all;
}

Transport::~Transport() {
  timer_ = {};
  cm_.stop();
  if (first_cq_ == nullptr) return;
  for (Channel* channel : channels_) channel->send_dreq();
  wait_for_dreqs();
  cm_.send_final_rejects();
}

// Polls until each peer's NIC has acknowledged our DREQ, or that peer's own DREQ has arrived, or
// kDreqTimeout has passed.
void Transport::wait_for_dreqs() {
  const auto is_waited_for = [](const Channel* channel) {
    return channel->is_established() && channel->final_reject_reason() != RejectReason::none;
  };
  const auto deadline = Clock::now() + kDreqTimeout;
  while (std::ranges::any_of(channels_, is_waited_for) && Clock::now() < deadline) {
    bool active = false;
    for (Rail& rail : iface_.rails()) {
      for (size_t index = 0; index < rail.cqs().count(); ++index) {
        const int count =
            ibv_poll_cq(rail.cqs().at(index), kCompletionsAtOnce, completions_.data());
        for (int i = 0; i < count; ++i) handle_while_closing(rail, completions_[i]);
        active = active || count > 0;
      }
    }
    if (!active) std::this_thread::sleep_for(100us);
  }
}

// Handles a completion during destruction. Packets are dropped, but the SRQ's buffers are reposted
// so that the DREQs behind them can arrive. A QP's own queue always has room for one.
void Transport::handle_while_closing(Rail& rail, const ibv_wc& completion) {
  if ((completion.wr_id & kReceiveBit) == 0) return RcQp::retire(completion);
  const auto found = by_qp_.find(qp_key(rail.index(), completion.qp_num));
  if (found != by_qp_.end() && completion.status == IBV_WC_SUCCESS && completion.byte_len == 0) {
    found->second->note_dreq_received();
  }
  Srq& srq = rail.packets().srq;
  if (srq.handle() == nullptr) return;
  srq.recycle(ReceiveBuffer::of(completion));
  refill(srq);
}

}  // namespace

Result<std::unique_ptr<transport::Transport>> open_transport(wire::Address& self,
                                                             transport::Acceptor& acceptor,
                                                             WakeupSignal& wakeup,
                                                             const std::string& nic) {
  const auto ports = choose_ports(nic);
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
