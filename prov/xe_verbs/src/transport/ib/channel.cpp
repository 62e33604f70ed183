// A channel's life cycle: getting a QP, establishing, errors, suspending and closing.
#include "transport/ib/channel.hpp"

#include <algorithm>

#include "util/log.hpp"
#include "util/settings.hpp"

namespace xe::ib {
namespace {

// Some drivers never complete a request that was posted in the error state, so the wait for the
// marker ends after this many timer ticks. The transport empties the CQs at each.
constexpr uint8_t kMarkerTicks = 5;
// A path that lets a handshake through but no data is given up after this many tries.
constexpr uint8_t kMaxEarlyFailures = 16;

// Returns how soon after its handshake a connection breaks if nothing gets through.
Clock::duration time_to_fail() { return 4 * (settings().retries + 1) * settings().ack_timeout; }

}  // namespace

Channel::Channel(Iface& iface, const wire::Address& peer) : iface_(iface), peer_(peer) {
  route_.own_rails = iface.rails().size();
}

Status Channel::create_main_qp(Rail& rail, ConnectionInfo& info) {
  main_qp_.close();
  receive_queue_.close();
  if (Status ready = iface_.prepare_for_packets(rail); !ready) return ready;
  if (!has_deep_queue_) has_deep_queue_ = iface_.take_deep_queue();
  RcQpConfig config{.sends = *has_deep_queue_ ? 127U : 31U,
                    .inline_size = rail.packets().inline_size,
                    .srq = rail.packets().srq.handle(),
                    .is_one_of_many = !*has_deep_queue_};
  if (config.srq == nullptr) config.receives = ReceiveQueue::kDepth;
  info.credits = 0;
  Status status = main_qp_.open(rail, 0, config, *this);
  if (status && config.srq == nullptr) status = store(info.credits, receive_queue_.open(main_qp_));
  if (status) {
    info.qp = main_qp_.id();
  } else {
    main_qp_.close();
    receive_queue_.close();
  }
  return status;
}

Status Channel::connect_main_qp(const RailInfo& rail, QpId peer) {
  Status status = main_qp_.connect(rail, peer);
  if (status) return status;
  main_qp_.close();
  receive_queue_.close();
  return status;
}

void Channel::set_state(State state) {
  state_ = state;
  update_fast_path();
}

void Channel::attach(transport::ChannelHandler& handler) {
  handler_ = &handler;
  if (state_ != State::closed) return;
  // The channel closed before it had a handler. Closing it again reports the loss to this one.
  iface_.add_closing(*this);
}

void Channel::request_connection() {
  if (is_established() || loss_ || std::exchange(wants_connection_, true)) return;
  if (state_ == State::suspended) iface_.connector().request_connection(*this);
}

void Channel::on_qp_connected(Path path, const ConnectionInfo& peer) {
  qp_num_ = main_qp_.id().qp_num;
  route_.first = path;
  route_.peer = peer.rails;
  if (loss_) return;
  close_responders();
  credits_ = peer.credits != 0 ? std::optional(peer.credits) : std::nullopt;
  set_state(State::connected);
  drop_received(peer.packets_received);
  if (!loss_) log_.open(main_qp_);
}

void Channel::drop_received(uint32_t peers_count) {
  if (log_.drop_received(peers_count)) return;
  begin_close({FI_EIO, "packets that the peer's NIC had acknowledged were lost when it failed"});
}

void Channel::establish() {
  if (state_ != State::connected) return;
  set_state(State::established);
  wants_connection_ = false;
  established_at_ = watch_.last_use = Clock::now();
  watch_.has_carried_traffic = false;
  copy_ungatherable_payloads();
  send_waiting();
}

void Channel::on_drain_requested() {
  if (state_ == State::connected || is_established()) begin_draining();
}

// The peer destroys all the QPs from which it reads and writes before it sends a CLOSE or a REQ.
void Channel::on_peer_closed(uint32_t its_packets_received) {
  close_responders();
  if (state_ == State::suspended) {
    drop_received(its_packets_received);
  } else {
    peers_final_count_ = its_packets_received;
  }
}

void Channel::on_peer_silent(Error why) {
  const bool is_awaited = handler_ != nullptr && handler_->awaits() != transport::Awaited::nothing;
  if (is_awaited) begin_close(std::move(why), RejectReason::none);
}

void Channel::close_responders() {
  rma_responder_.close();
  if (extra_rails_) extra_rails_->close_responders();
}

// Handles a completion from the send queue of the main QP or of an extra rail. What a failed
// request held is not released here: the log sends a packet again, and a read is repeated.
void Channel::completed(RcQp& qp, const WrResources& resources, ibv_wc_status status) {
  const bool is_read = resources.slice.op != nullptr && resources.buffer == nullptr;
  if (status != IBV_WC_SUCCESS) {
    if (is_read) unposted_.push_front(resources.slice);
    if (&qp == &main_qp_) return on_qp_error(status);
    return repeat_reads(extra_rails_->drop(qp, explain_completion(qp, status)));
  }
  if (&qp == &main_qp_) {
    log_.on_request_completed(qp.finished());
  } else {
    extra_rails_->on_read_completed(qp);
  }
  if (resources.buffer != nullptr) release(resources.buffer);
  if (resources.buffer != nullptr || is_read) early_failures_ = 0;
  if (fast_limit_ == 0 || receive_queue_.credits_due() != 0) send_waiting();
  if (state_ == State::qp_error) iface_.request_slow_progress();
  if (!unposted_.empty()) post_reads();
  if (resources.slice.op == nullptr) return;
  resources.slice.op->mark_written_by(qp.rail().index());
  iface_.zcopy_ops().complete_slice(resources.slice, {});
}

void Channel::on_qp_error(ibv_wc_status status) {
  if (state_ > State::established) return iface_.request_slow_progress();
  if (is_path_failure(status)) return on_path_failed(explain_completion(main_qp_, status));
  begin_close(explain_completion(main_qp_, status));
}

// The peer may have died, or a link may be down. Only the handshake that follows can tell.
void Channel::on_path_failed(const Error& why) {
  if (state_ > State::established) return;
  if (Clock::now() - established_at_ > time_to_fail()) early_failures_ = 0;
  if (++early_failures_ == kMaxEarlyFailures) {
    return begin_close({FI_EHOSTUNREACH,
                        fmt::format("{} connections in a row broke at once, as when the path drops "
                                    "large packets (FI_XE_VERBS_MTU): {}",
                                    kMaxEarlyFailures, why.cause)});
  }
  log_warn("reconnecting to {}: {}", wire::describe(peer_), why.cause);
  path_has_failed_ = true;
  begin_draining();
}

RmaConnection& Channel::rma_connection() {
  if (!rma_connection_) {
    ControlSender& sender = *this;
    rma_connection_ = std::make_unique<RmaConnection>(iface_, route_, *this, sender);
  }
  return *rma_connection_;
}

Result<transport::RmaSetup> Channel::offer_rma() {
  request_connection();
  if (!is_established()) return Failure(Error{FI_EAGAIN, {}});
  return rma_connection().offer();
}

void Channel::disconnect(Error why) {
  discard_packets_ = true;
  begin_close(std::move(why));
}

void Channel::begin_close(Error why, RejectReason reject_reason) {
  if (loss_) return;
  loss_ = std::move(why);
  reject_reason_ = reject_reason;
  if (state_ < State::draining) begin_draining();
  iface_.request_slow_progress();
}

void Channel::begin_draining() {
  set_state(State::draining);
  iface_.add_closing(*this);
}

bool Channel::progress_draining(bool tick) {
  if (loss_ && !std::exchange(has_told_cm_, true)) {
    iface_.connector().disconnect(*this);
    if (rma_connection_) rma_connection_->move_to_error();
  }
  if (state_ == State::draining) move_qps_to_error();
  if (tick && ticks_in_error_ < kMarkerTicks) ++ticks_in_error_;
  const bool has_waited = ticks_in_error_ == kMarkerTicks;
  const bool has_marker_completed = has_marker_ && main_qp_.outstanding() == 0;
  if (state_ != State::closed && !has_marker_completed && !has_waited) return false;
  // The RMA of a channel that is only suspended runs to its end, since its path may be sound.
  if (rma_connection_ && rma_connection_->is_busy() && !(loss_ && has_waited)) return false;
  // A callback above may have lost the channel. The connection manager must hear of that first.
  if (loss_ && !has_told_cm_) return false;
  iface_.forget_qp(*this);
  if (loss_) {
    finish_close(*loss_);
  } else {
    finish_suspend();
  }
  return true;
}

// The marker's completion follows that of the last packet received.
void Channel::move_qps_to_error() {
  set_state(State::qp_error);
  const bool could_receive = main_qp_.is_connected();
  has_marker_ = could_receive && main_qp_.move_to_error() && !main_qp_.rail().nic().failed() &&
                main_qp_.read_keepalive_byte() == 0;
  ticks_in_error_ = has_marker_ ? 0 : could_receive ? kMarkerTicks - 2 : kMarkerTicks;
  if (rma_connection_) rma_connection_->drain();
}

// Destroys the QPs from which this side sends and reads, and ends the reads with `why`.
void Channel::close_qps(const Error& why) {
  log_.close(main_qp_, iface_.zcopy_ops(), [this](SendBuffer* buffer) { release(buffer); });
  std::list<Slice> reads = std::exchange(unposted_, {});
  for (const WrResources& resources : main_qp_.close()) {
    if (resources.buffer == nullptr) reads.push_back(resources.slice);
  }
  receive_queue_.close();
  if (extra_rails_) std::ranges::copy(extra_rails_->close(), std::back_inserter(reads));
  for (const Slice& slice : reads) iface_.zcopy_ops().complete_slice(slice, Failure(why));
}

void Channel::finish_close(const Error& why) {
  set_state(State::closed);
  close_qps(why);
  for (const SendLog::Unsent& packet : std::exchange(log_.backlog(), {})) {
    if (packet.completion != nullptr) packet.completion->finished(Failure(why));
  }
  close_responders();
  if (rma_connection_) rma_connection_->close(why);
  if (handler_ != nullptr) handler_->lost(why);
}

// The responders stay until the peer has closed its side, since its RMA may still be in progress.
void Channel::finish_suspend() {
  close_qps({transport::kInterrupted, "the connection was interrupted"});
  if (const auto count = std::exchange(peers_final_count_, {})) drop_received(*count);
  // A callback above may have lost the channel.
  if (loss_) return begin_draining();
  set_state(State::suspended);
  const bool failure = std::exchange(path_has_failed_, false);
  wants_connection_ = wants_connection_ || failure || !log_.backlog().empty();
  iface_.connector().on_drained(*this, wants_connection_, failure);
}

void Channel::send_dreq() {
  if (is_established() && log_.backlog().empty()) main_qp_.send({}, {});
}

// A DREQ consumes a receive buffer, and a peer that is not polling may have none left. A REJ over
// the UD QP still reaches that peer's async thread.
RejectReason Channel::final_reject_reason() const {
  if (loss_) return reject_reason_;
  if (!log_.backlog().empty()) return RejectReason::aborted;
  if (!is_established()) {
    return log_.has_all_arrived() ? RejectReason::closed : RejectReason::aborted;
  }
  if (dreq_received_ || main_qp_.outstanding() == 0) return RejectReason::none;
  return main_qp_.has_finished(log_.last_request()) ? RejectReason::closed : RejectReason::aborted;
}

}  // namespace xe::ib
