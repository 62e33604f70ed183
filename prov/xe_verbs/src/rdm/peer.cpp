// A peer's sending side: the order of operations, the queues of pending sends, and eager credit.
#include "rdm/peer.hpp"

#include <algorithm>

#include "util/log.hpp"
#include "util/settings.hpp"

namespace xe::rdm {
namespace {

constexpr uint64_t kAcknowledgedLevels = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;

}  // namespace

Peer::Peer(EpContext& ep, Receiver& receiver, const wire::Address& address)
    : tx_bounce_credits_(settings().chunks),
      rx_bounce_credits_(settings().chunks),
      rma_bounce_credits_(settings().chunks),
      eager_limits_{settings().eager_credit, wire::kEagerLimit},
      ep_(ep),
      receiver_(receiver),
      checksums_(settings().checksum),
      rma_order_(ep.orders_rma()),
      awaited_(ep.awaited_peers()),
      address_(address) {}

void Peer::attach(transport::Channel& channel, bool local) {
  channel_ = &channel;
  ring_ = channel.outgoing_ring();
  awaited_.attach(channel);
  local_ = local;
  eager_limits_.max_host_size =
      channel.payload_limit() - (wire::kMinPayloadLimit - wire::kEagerLimit);
  update_fast_path();
}

Error Peer::with_peer_name(const Error& error) const {
  return {error.code, fmt::format("peer {}: {}", wire::describe(address_), error.cause)};
}

void Peer::disconnect(Error why) {
  if (std::exchange(disconnecting_, true)) return;
  plain_message_ = ~uint64_t{0};
  channel_->disconnect(std::move(why));
  update_fast_path();
}

// FI_TRANSMIT_COMPLETE needs no FIN within a node, because a packet in shared memory has already
// reached the peer's side. A packet that was handed to a NIC has not.
bool Peer::needs_acknowledgement(uint64_t flags) const {
  return (flags & kAcknowledgedLevels) || ((flags & FI_TRANSMIT_COMPLETE) && !local_) ||
         ep_.inflight_limit() != 0;
}

// Recomputes what the fast paths test, and lists the peer for progress if it has pending sends. It
// must be called after every change to what it reads.
void Peer::update_fast_path() {
  const bool blocked = channel_ == nullptr || error_ || disconnecting_ || !pending_ops_.empty() ||
                       checksums_ || needs_acknowledgement(0);
  rma_may_skip_queue_ =
      !blocked && rma_order_.allows(RmaPath::direct, true) && has_room_for_notice();
  slow_path_mask_ = FI_FENCE | kAcknowledgedLevels | (local_ ? 0 : FI_TRANSMIT_COMPLETE) |
                    (blocked || !may_use_software(false) ? kEveryMessage : 0);
  if (has_pending() && !in_pending_list_) {
    ep_.add_pending_peer(*this);
    in_pending_list_ = true;
  }
}

// Credit is returned a quarter of the allowance at a time, so that it takes few packets.
void Peer::owe_credit(size_t size) {
  owed_credit_ += size;
  if (owed_credit_ < settings().eager_credit / 4) return;
  send_ctrl({.type = wire::Type::credit, .data = std::exchange(owed_credit_, 0)});
}

void Peer::report_credit_stall() {
  constexpr unsigned kPatienceInTicks = 10;
  if (sends_without_credit_ == 0 || ++ticks_without_credit_ != kPatienceInTicks) return;
  tell_user(fmt::format(
      "a send has waited {} s for its receive, because the peer already holds {} bytes of messages "
      "that it has not received. If the program relies on more being buffered, raise "
      "FI_XE_VERBS_EAGER_CREDIT",
      kPatienceInTicks, settings().eager_credit));
}

[[gnu::noinline]] bool Peer::try_send_with_checksum(const wire::Header& header, Bytes body,
                                                    Bytes payload) {
  wire::Header marked = header;
  marked.flags |= wire::kChecksummed;
  const Bytes whole = ep_.concatenate(body, payload);
  return channel_->send(marked, whole, bytes_of(wire::packet_checksum(marked, whole)));
}

[[gnu::noinline]] void Peer::queue_ctrl(const wire::Header& header, Bytes body, Bytes payload) {
  CtrlPacket& waiting = pending_ctrl_.emplace_back(CtrlPacket{header, {body.begin(), body.end()}});
  waiting.payload.insert(waiting.payload.end(), payload.begin(), payload.end());
  update_fast_path();
}

void Peer::send_unprompted(const wire::Header& header, Bytes body) {
  send_ctrl(header, {}, body);
  if (pending_ctrl_.empty() || unprompted_wait_) return;
  unprompted_wait_ = awaited_.wait();
  update_fast_path();
  ep_.domain().wakeup().service().keep_awake();
}

void Peer::send_notice(const wire::Header& header, const wire::Target& target) {
  send_unprompted(header, bytes_of(target));
  has_been_notified_ = true;
  ep_.count_sent();
}

bool Peer::messages_have_arrived() {
  message_in_flight_ = message_in_flight_ && ep_.rma_ordering() != transport::RmaOrdering::none &&
                       !channel_->rma()->packets_have_arrived();
  return !message_in_flight_;
}

void Peer::send_fin(uint32_t id, const Status& status) {
  if (id == 0) return;
  wire::Header header{.type = wire::Type::fin, .id = id};
  if (status) return send_ctrl(header);
  header.data = status.error().code;
  send_ctrl(header, {}, wire::text_payload(status.error().cause));
}

bool Peer::has_room() const {
  const size_t limit = ep_.inflight_limit();
  return (operations_ - started_operations_ < kMaxPendingOps || ep_.serves_mpi()) &&
         (limit == 0 || operations_ < limit) && ep_.requests().size() < Scheduler::kMaxRequests / 2;
}

// Returns whether FI_FENCE lets the operation start now. Each operation minds the other orderings.
bool Peer::may_start(const Operation& operation) const {
  return !(operation.op_context().flags & FI_FENCE) || operation.restarted_ ||
         (started_operations_ == 0 && rma_order_.is_idle(RmaPath::direct) &&
          rma_order_.is_idle(RmaPath::software));
}

// The operation may complete inside its start(), so it is counted as started beforehand.
bool Peer::start(Operation& operation) {
  if (!may_start(operation)) return false;
  operation.started_ = true;
  ++started_operations_;
  if (operation.start()) return true;
  operation.started_ = false;
  --started_operations_;
  return false;
}

Status Peer::submit(Operation& operation) {
  ++operations_;
  operation.sequence_ = ++submitted_;
  if (pending_ops_.empty() && start(operation)) return {};
  if (operation.op_context().flags & FI_INJECT) {
    --operations_;
    operation.discard();
    return Failure(Error{FI_EAGAIN, {}});
  }
  pending_ops_.push_back(operation);
  update_fast_path();
  return {};
}

void Peer::restart(Operation& operation) {
  forget_op(operation);
  adopt(operation);
}

void Peer::adopt(Operation& operation) {
  ++operations_;
  operation.restarted_ = true;
  const auto comes_later = [&](const Operation& other) {
    return !other.restarted_ || (operation.sequence_ != 0 && other.sequence_ > operation.sequence_);
  };
  pending_ops_.insert(std::ranges::find_if(pending_ops_, comes_later), operation);
  update_fast_path();
}

void Peer::forget_op(Operation& operation) {
  operation.unlink();
  --operations_;
  if (std::exchange(operation.started_, false)) --started_operations_;
}

void Peer::complete_op(Operation& operation, const Status& status) {
  forget_op(operation);
  const OpContext& op_context = operation.op_context();
  const Cqe cqe{{op_context.context, op_context.kind, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL};
  if (status) return op_context.binding->succeed(cqe, op_context.flags & FI_COMPLETION);
  op_context.binding->fail(cqe, with_peer_name(status.error()));
}

bool Peer::progress_pending() {
  bool sent = false;
  for (; !pending_ctrl_.empty() &&
         try_send(pending_ctrl_.front().header, {}, pending_ctrl_.front().payload);
       sent = true) {
    pending_ctrl_.pop_front();
  }
  if (pending_ctrl_.empty()) unprompted_wait_.reset();
  for (; !pending_ops_.empty(); sent = true) {
    Operation& first = pending_ops_.front();
    if (!start(first)) break;
    first.unlink();
  }
  // The next few operations start their copies now, so that the copies overlap. None may read its
  // buffer ahead of a fence or of ordered RMA.
  size_t ahead = ep_.orders_rma() ? 0 : 16;
  for (Operation& operation : pending_ops_) {
    if (ahead-- == 0 || (operation.op_context().flags & FI_FENCE)) break;
    operation.prepare();
  }
  update_fast_path();
  return sent;
}

}  // namespace xe::rdm
