// A peer's sending side; dispatch.cpp has its receiving side.
#include "rdm/peer.hpp"

#include "util/settings.hpp"

namespace xe::rdm {
namespace {

constexpr uint64_t kAcknowledgedLevels = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;

void append(std::vector<std::byte>& to, Bytes bytes) {
  to.insert(to.end(), bytes.begin(), bytes.end());
}

}  // namespace

Peer::Peer(Workshop& shop, Receiver& receiver, const wire::Address& address)
    : source_chunks(settings().chunks),
      sink_chunks(settings().chunks),
      credit_(settings().eager_credit),
      shop_(shop),
      receiver_(receiver),
      checksums_(settings().checksum),
      address_(address) {}

void Peer::attach(transport::Channel& channel, bool local) {
  channel_ = &channel;
  local_ = local;
  if (local)
    host_eager_limit_ = channel.payload_limit() - (wire::kMinPayloadLimit - wire::kEagerLimit);
  review();
}

Error Peer::blame(const Error& error) const {
  return {error.code, fmt::format("peer {}: {}", wire::describe(address_), error.cause)};
}

void Peer::disconnect(Error why) {
  if (std::exchange(abandoned_, true)) return;
  channel_->disconnect(std::move(why));
  review();
}

// A packet in a ring has reached the peer's side; one handed to a NIC has not.
bool Peer::needs_acknowledgement(uint64_t flags) const {
  return (flags & kAcknowledgedLevels) || ((flags & FI_TRANSMIT_COMPLETE) && !local_) ||
         settings().peer_inflight != 0;
}

// Keeps what the fast path and the poll look at in step with the queues.
void Peer::review() {
  const bool blocked = channel_ == nullptr || loss_ || abandoned_ || !backlog_.empty() ||
                       checksums_ || needs_acknowledgement(0) ||
                       (shop_.orders_rma && started_rma_ != 0);
  unplain_flags_ = FI_FENCE | kAcknowledgedLevels | (local_ ? 0 : FI_TRANSMIT_COMPLETE) |
                   (blocked ? kEveryMessage : 0);
  if (is_congested() && !is_listed) {
    shop_.congested.push_back(this);
    is_listed = true;
  }
}

void Peer::owe_credit(size_t size) {
  owed_credit_ += size;
  if (owed_credit_ < settings().eager_credit / 4) return;
  answer({.type = wire::Type::credit, .data = std::exchange(owed_credit_, 0)});
}

bool Peer::try_send(const wire::Header& header, Bytes body, Bytes payload) {
  if (!checksums_) return channel_->send(header, body, payload);
  wire::Header marked = header;
  marked.flags |= wire::kChecksummed;
  std::vector<std::byte>& whole = shop_.scratch;
  whole.clear();
  append(whole, body);
  append(whole, payload);
  return channel_->send(marked, whole, bytes_of(wire::packet_checksum(marked, whole)));
}

void Peer::answer(const wire::Header& header, Bytes body, Bytes payload) {
  if (loss_ || (answers_.empty() && try_send(header, body, payload))) return;
  Answer& waiting = answers_.emplace_back(Answer{header, {body.begin(), body.end()}});
  append(waiting.payload, payload);
  review();
}

void Peer::finish(uint32_t id, const Status& status) {
  if (id == 0) return;
  wire::Header header{.type = wire::Type::finish, .id = id};
  if (status) return answer(header);
  header.data = status.error().code;
  answer(header, {}, wire::text_payload(status.error().cause));
}

bool Peer::has_room() const {
  const size_t limit = settings().peer_inflight;
  return operations_ - started_operations_ < kMaxBacklog && (limit == 0 || operations_ < limit) &&
         shop_.tasks.size() < Scheduler::kMaxTasks / 2;
}

bool Peer::may_start(const Operation& operation) const {
  if (operation.ticket().flags & FI_FENCE) return started_operations_ == 0;
  return !shop_.orders_rma || started_rma_ == 0;
}

// The operation may conclude inside its start(), so it is counted beforehand.
bool Peer::start(Operation& operation) {
  if (!may_start(operation)) return false;
  operation.started_ = true;
  ++started_operations_;
  started_rma_ += operation.is_rma();
  if (operation.start()) return true;
  operation.started_ = false;
  --started_operations_;
  started_rma_ -= operation.is_rma();
  return false;
}

bool Peer::submit(Operation& operation) {
  ++operations_;
  if (backlog_.empty() && start(operation)) {
    if (shop_.orders_rma) review();
  } else if (operation.ticket().flags & FI_INJECT) {
    --operations_;
    operation.withdraw();
    return false;
  } else {
    backlog_.push_back(operation);
    review();
  }
  ++shop_.sent;
  return true;
}

void Peer::conclude(Operation& operation, const Status& status) {
  operation.unlink();
  --operations_;
  if (operation.started_) {
    --started_operations_;
    started_rma_ -= operation.is_rma();
  }
  if (shop_.orders_rma) review();
  const Ticket& ticket = operation.ticket();
  const Report report{{ticket.context, ticket.kind, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL};
  if (status) return ticket.outlet->succeed(report, ticket.flags & FI_COMPLETION);
  ticket.outlet->fail(report, blame(status.error()));
}

bool Peer::flush() {
  bool sent = false;
  for (; !answers_.empty() && try_send(answers_.front().header, {}, answers_.front().payload);
       sent = true) {
    answers_.pop_front();
  }
  for (; !backlog_.empty(); sent = true) {
    Operation& first = backlog_.front();
    if (!start(first)) break;
    first.unlink();
  }
  // Copies for the next few run side by side, but none reads its source ahead of a fence.
  size_t ahead = shop_.orders_rma ? 0 : 16;
  for (Operation& operation : backlog_) {
    if (ahead-- == 0 || (operation.ticket().flags & FI_FENCE)) break;
    operation.prepare();
  }
  review();
  return sent;
}

}  // namespace xe::rdm
