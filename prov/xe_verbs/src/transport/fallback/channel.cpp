// Sends and orders a channel's frames, posts its reads, and notices when the peer has gone.
#include "transport/fallback/channel.hpp"

#include <rdma/fi_rma.h>

#include "util/counters.hpp"
#include "util/settings.hpp"
#include "util/staging_reason.hpp"

namespace xe::fallback {
namespace {

using Kind = Frame::Kind;
using transport::ReadStart;

// So that a peer that has stopped cannot take the provider's whole send queue.
constexpr size_t kMaxOutstanding = 32;
constexpr uint32_t kSilentTicks = 5;

}  // namespace

Operation& Shared::take_operation() {
  if (free.empty()) {
    free.reserve(operations.size() + 1);
    return operations.emplace_back();
  }
  Operation& operation = *free.back();
  free.pop_back();
  operation.completion = nullptr;
  operation.is_push_receive = operation.is_push_send = false;
  return operation;
}

Channel::Channel(Shared& shared, const wire::Address& peer, fi_addr_t number)
    : shared_(shared), peer_(peer), number_(number) {
  payload_limit_ = kPayloadLimit;
  shared.unsettled.push_back(this);
}

bool Channel::post(Kind kind, std::initializer_list<Bytes> parts, uint64_t flags) {
  if (!post_push() || outstanding_ >= kMaxOutstanding) return false;
  const Frame frame{.kind = kind,
                    .wants_pushes = wants_pushes(),
                    .sequence = sent_,
                    .from = shared_.self.endpoint,
                    .token = peer_.token};
  Operation& operation = shared_.take_operation();
  operation.buffer.assign(bytes_of(frame).begin(), bytes_of(frame).end());
  for (const Bytes part : parts)
    operation.buffer.insert(operation.buffer.end(), part.begin(), part.end());
  const iovec bytes{operation.buffer.data(), operation.buffer.size()};
  const fi_msg message{&bytes, nullptr, 1, number_, &operation, 0};
  const ssize_t result = fi_sendmsg(shared_.core->ep(), &message,
                                    FI_COMPLETION | (flags != 0 ? flags : FI_INJECT_COMPLETE));
  if (!accept_result(operation, "fi_sendmsg", result)) return false;
  ++sent_;
  return true;
}

// Returns whether the provider has taken the operation.
bool Channel::accept_result(Operation& operation, const char* call, ssize_t result) {
  is_refused_ = result == -FI_EAGAIN && outstanding_ == 0;
  if (result == 0) {
    operation.channel = this;
    ++outstanding_;
    return true;
  }
  shared_.give_back(operation);
  if (result != -FI_EAGAIN) lose(check_call(call, result).error());
  return false;
}

bool Channel::has_greeted() {
  if (sent_hello_ || loss_) return !loss_;
  sent_hello_ = post(Kind::hello, {bytes_of(Hello{shared_.self, peer_.endpoint})});
  if (sent_hello_) count(Counter::connections);
  return sent_hello_;
}

bool Channel::send(const wire::Header& header, Bytes body, Bytes payload) {
  if (!has_greeted() || awaits_unread_push() ||
      !post(Kind::packet, {bytes_of(header), body, payload}))
    return false;
  return has_unconfirmed_packets_ = true;
}

// A packet completes once the socket has it, so a frame that the peer acknowledges is sent behind
// them. A provider that refuses that one has lost the connection.
bool Channel::drained() {
  if (!loss_ && has_unconfirmed_packets_) {
    has_unconfirmed_packets_ = !post(Kind::echo, {}, FI_TRANSMIT_COMPLETE) && !is_refused_;
  }
  return is_idle();
}

bool Channel::send_closed() {
  if (!sent_hello_ || sent_closed_ || loss_) return true;
  // The peer acknowledges it, so that the socket is not closed with packets still on their way.
  return sent_closed_ = post(Kind::closed, {}, FI_TRANSMIT_COMPLETE);
}

Result<transport::ReadGrant> Channel::grant_read(const gpu::Span& memory) {
  if (!memory.on_host()) return fail(FI_EOPNOTSUPP, StagingReason::no_rdma);
  return shared_.core->register_for_reads(memory);
}

ReadStart Channel::read(const wire::RemoteBuffer& from, uint64_t offset, const gpu::Span& into,
                        transport::Completion& completion) {
  if (!into.on_host()) {
    return {ReadStart::bad_destination, make_error(FI_EOPNOTSUPP, StagingReason::no_rdma)};
  }
  if (auto pushed = read_push(from, offset, into, completion)) return *pushed;
  if (!has_greeted() || outstanding_ >= kMaxOutstanding / 2) return {ReadStart::busy};
  Operation& operation = shared_.take_operation();
  operation.completion = &completion;
  const ssize_t result = fi_read(shared_.core->ep(), into.address, into.size, nullptr, number_,
                                 from.address + offset, GrantAccess::of(from).key, &operation);
  if (!accept_result(operation, "fi_read", result)) return {ReadStart::busy};
  count(Counter::stream_bytes, into.size);
  return {ReadStart::started};
}

void Channel::on_completed(Operation& operation, size_t size, const Status& status) {
  if (operation.is_push_receive) return on_push_received(operation, size, status);
  transport::Completion* completion = operation.completion;
  --outstanding_;
  outgoing_pushes_ -= operation.is_push_send;
  shared_.give_back(operation);
  if (!status) lose({FI_ECONNRESET, "the connection broke: " + status.error().cause});
  if (completion != nullptr) completion->finished(loss_ ? Failure(*loss_) : Status());
}

void Channel::receive(const Frame& frame, Bytes rest) {
  if (frame.kind == Kind::refused) return handle(frame.kind, rest);
  if (frame.sequence != received_) {
    early_[frame.sequence] = {frame.kind, {rest.begin(), rest.end()}};
    return;
  }
  ++received_;
  may_push_ = frame.wants_pushes != 0;
  handle(frame.kind, rest);
  while (const auto next = early_.extract(received_)) {
    ++received_;
    handle(next.mapped().first, next.mapped().second);
  }
}

// Frames that had arrived before a send failed are still handled, and may explain the failure.
void Channel::handle(Kind kind, Bytes rest) {
  if (discards_frames_) return;
  switch (kind) {
    case Kind::hello:
    case Kind::echo:
      return;
    case Kind::packet:
      return deliver(rest);
    case Kind::offer:
      if (const auto push = take<Push>(rest);
          push && push->size <= kMaxPush && push->head_size() <= rest.size())
        return on_offer(*push, rest);
      break;
    case Kind::keepalive:
      if (has_greeted()) post(Kind::echo);
      return;
    case Kind::closed:
      lose({});
      loss_ = {FI_ESHUTDOWN, "the peer has closed its endpoint"};
      return;
    case Kind::aborted:
      return lose({FI_ECONNRESET, "the peer has given this connection up"});
    case Kind::refused:
      return lose(
          {FI_ECONNREFUSED,
           "no endpoint has that address: the peer has restarted, or the address is damaged"});
  }
  disconnect({EPROTO, "the peer sent a malformed frame"});
}

void Channel::deliver(Bytes packet) {
  const auto header = take<wire::Header>(packet);
  if (!header) return disconnect({EPROTO, "the peer sent a packet shorter than its header"});
  handler_->deliver(*header, packet);
}

void Channel::disconnect(Error why) {
  if (has_greeted()) post(Kind::aborted);
  discards_frames_ = true;
  early_.clear();
  if (!loss_) awaits_pushes_until_ = Clock::now() + settings().connect_timeout;
  lose(std::move(why));
}

void Channel::lose(Error why) {
  if (loss_) return;
  loss_ = std::move(why);
  shared_.unsettled.push_back(this);
}

bool Channel::settle() {
  if (!loss_) return has_greeted() && post_push() && post_late_push_receives();
  discards_frames_ = true;
  // The report frees the buffers of sends, and a peer that is still there would take a push whole.
  if (outgoing_pushes_ != 0 && Clock::now() < awaits_pushes_until_) return false;
  if (std::exchange(is_reported_, true)) return true;
  cancel_pushes();
  handler_->lost(*loss_);
  return true;
}

// A provider that has lost its connection tries to make another, and meanwhile refuses to send. A
// peer that is only stopped keeps its socket, which takes the keep-alive.
void Channel::on_tick() {
  if (loss_) return;
  const bool has_spoken = std::exchange(received_at_tick_, received_) != received_;
  const bool is_awaited = handler_->awaits() != transport::Awaited::nothing;
  silent_ticks_ = has_spoken || !is_awaited ? 0 : silent_ticks_ + 1;
  if (silent_ticks_ >= kSilentTicks && outstanding_ == 0 && has_greeted() &&
      post(Kind::keepalive)) {
    silent_ticks_ = 0;
  }
  const bool has_room = shared_.operations_in_use() < shared_.core->send_queue_size();
  const bool is_stalled =
      is_awaited && !has_spoken && ((is_refused_ && has_room) || !early_.empty());
  stalled_ticks_ = is_stalled ? stalled_ticks_ + 1 : 0;
  if (age_pushes() && std::chrono::seconds(stalled_ticks_) <= settings().connect_timeout) return;
  disconnect(
      {sent_hello_ ? FI_EHOSTUNREACH : FI_ETIMEDOUT,
       fmt::format(
           "the peer has not answered for {} ms (FI_XE_VERBS_CONNECT_TIMEOUT): it has died, or "
           "its address cannot be reached (FI_TCP_IFACE chooses the interface)",
           settings().connect_timeout.count())});
}

}  // namespace xe::fallback
