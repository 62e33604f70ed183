// Pushes: the bytes of a grant, sent right behind the packet that offers it, which saves the round
// trip of a read. If the read is asked for soon enough, they go straight to their place. Otherwise
// they are kept for a while, and after that a read fetches them again.
#include <rdma/fi_tagged.h>

#include <algorithm>

#include "transport/fallback/channel.hpp"
#include "util/counters.hpp"
#include "util/settings.hpp"

namespace xe::fallback {
namespace {

using namespace std::chrono_literals;
using transport::ReadStart;

// A program that sends and then receives posts its receive this soon after the answer has begun to
// arrive. The wait must be short, because a provider may hold later frames back behind the push.
constexpr auto kWaitForRead = 50us;
constexpr uint32_t kTicksToKeep = 2;
constexpr size_t kMaxKeptBytes = 32 * kMiB;  // For one endpoint.

}  // namespace

bool Channel::send_offer(const wire::Header& header, Bytes body, Bytes payload,
                         const wire::RemoteBuffer& granted, const gpu::Span& memory) {
  if (!may_push_ || memory.size > kMaxPush) return send(header, body, payload);
  const Push push{GrantAccess::of(granted).id, memory.size};
  const Bytes all = bytes_at(memory.address, memory.size);
  if (!has_greeted() || awaits_unread_push() ||
      !post(Frame::Kind::offer,
            {bytes_of(push), all.first(push.head_size()), bytes_of(header), body, payload})) {
    return false;
  }
  may_push_ = false;
  unposted_push_.emplace(push.tag, all.last(push.rest_size()));
  if (!post_push()) shared_.unsettled.push_back(this);
  return has_unconfirmed_packets_ = true;
}

// Returns whether no push waits to be posted. No frame may pass one that does.
bool Channel::post_push() {
  if (!unposted_push_) return true;
  if (loss_) return false;
  Operation& operation = shared_.take_operation();
  const auto [tag, bytes] = *unposted_push_;
  const iovec range{const_cast<std::byte*>(bytes.data()), bytes.size()};
  const fi_msg_tagged message{&range, nullptr, 1, number_, tag, 0, &operation, 0};
  const ssize_t result =
      fi_tsendmsg(shared_.core->ep(), &message, FI_COMPLETION | FI_INJECT_COMPLETE);
  if (!accept_result(operation, "fi_tsendmsg", result)) return false;
  operation.is_push_send = true;
  ++outgoing_pushes_;
  unposted_push_.reset();
  return true;
}

bool Channel::wants_pushes() const {
  return shared_.kept_push_bytes + kMaxPush <= kMaxKeptBytes &&
         std::ranges::all_of(incoming_pushes_, [](const IncomingPush& incoming) {
           return incoming.state == IncomingPush::for_read;
         });
}

// No packet is sent meanwhile. It could be the FIN that lets the peer free what it is still
// pushing.
bool Channel::awaits_unread_push() const {
  return std::ranges::any_of(incoming_pushes_, [](const IncomingPush& incoming) {
    return incoming.state != IncomingPush::for_read && incoming.state != IncomingPush::kept;
  });
}

void Channel::on_offer(const Push& push, Bytes rest) {
  const Bytes head = rest.first(push.head_size());
  incoming_pushes_.push_back({push, received_, Clock::now(), {head.begin(), head.end()}});
  ++shared_.unposted_pushes;
  deliver(rest.subspan(head.size()));
  if (awaits_unread_push()) shared_.unsettled.push_back(this);
}

// Returns nothing if no push has the bytes.
std::optional<ReadStart> Channel::read_push(const wire::RemoteBuffer& from, uint64_t offset,
                                            const gpu::Span& into,
                                            transport::Completion& completion) {
  const auto incoming = std::ranges::find_if(incoming_pushes_, [&](const IncomingPush& one) {
    return one.push.tag == GrantAccess::of(from).id && one.push.size == from.size;
  });
  if (incoming == incoming_pushes_.end()) return std::nullopt;
  if (incoming->state == IncomingPush::kept) {
    std::memcpy(into.address, incoming->bytes.data() + offset, into.size);
    if (offset + into.size == from.size) forget(incoming);
    count(Counter::stream_bytes, into.size);
    return ReadStart{ReadStart::done};
  }
  if (incoming->state != IncomingPush::unposted || into.size != from.size ||
      !post_push_receive(*incoming, IncomingPush::for_read, into.address)) {
    return ReadStart{ReadStart::busy};
  }
  incoming->operation->completion = &completion;
  count(Counter::stream_bytes, into.size);
  return ReadStart{ReadStart::started};
}

bool Channel::post_push_receive(IncomingPush& incoming, IncomingPush::State state, void* into) {
  if (loss_) return false;
  Operation& operation = shared_.take_operation();
  operation.channel = this;
  operation.is_push_receive = true;
  std::byte* rest = std::ranges::copy(incoming.head, static_cast<std::byte*>(into)).out;
  const ssize_t result = fi_trecv(shared_.core->ep(), rest, incoming.push.rest_size(), nullptr,
                                  FI_ADDR_UNSPEC, incoming.push.tag, 0, &operation);
  if (result != 0) {
    shared_.give_back(operation);
    if (result != -FI_EAGAIN) lose(check_call("fi_trecv", result).error());
    return false;
  }
  incoming.operation = &operation;
  incoming.state = state;
  --shared_.unposted_pushes;
  return true;
}

// Receives the pushes that no read has come for. Returns whether none is left unposted.
bool Channel::post_late_push_receives() {
  for (IncomingPush& incoming : incoming_pushes_) {
    if (incoming.state != IncomingPush::unposted) continue;
    if (Clock::now() - incoming.offered_at < kWaitForRead) return false;
    if (incoming.bytes.empty() && shared_.kept_push_bytes + incoming.push.size <= kMaxKeptBytes) {
      incoming.bytes.resize(incoming.push.size);
      shared_.kept_push_bytes += incoming.push.size;
    }
    const bool keeps = !incoming.bytes.empty();
    if (!keeps) shared_.dropped_push.resize(kMaxPush);
    if (!post_push_receive(incoming, keeps ? IncomingPush::to_keep : IncomingPush::to_drop,
                           (keeps ? incoming.bytes : shared_.dropped_push).data())) {
      return false;
    }
  }
  return true;
}

void Channel::on_push_received(Operation& operation, size_t size, const Status& status) {
  const auto incoming = std::ranges::find(incoming_pushes_, &operation, &IncomingPush::operation);
  if (!status) {
    lose({FI_ECONNRESET, "the connection broke: " + status.error().cause});
  } else if (size != incoming->push.rest_size()) {
    disconnect({EPROTO, "the peer pushed fewer bytes than it had offered"});
  }
  if (incoming->state == IncomingPush::to_keep && !loss_) {
    incoming->state = IncomingPush::kept;
    incoming->operation = nullptr;
    incoming->ticks = 0;
  } else {
    forget(incoming);
  }
  transport::Completion* completion = operation.completion;
  shared_.give_back(operation);
  if (completion != nullptr) completion->finished(loss_ ? Failure(*loss_) : Status());
}

void Channel::forget(IncomingPushes::iterator incoming) {
  shared_.unposted_pushes -= incoming->state == IncomingPush::unposted;
  shared_.kept_push_bytes -= incoming->bytes.size();
  incoming_pushes_.erase(incoming);
}

// A receive that has begun cannot be cancelled. It ends with its bytes or with the connection.
void Channel::cancel_pushes() {
  for (auto next = incoming_pushes_.begin(); next != incoming_pushes_.end();) {
    const auto incoming = next++;
    if (incoming->operation == nullptr) {
      forget(incoming);
    } else {
      fi_cancel(&shared_.core->ep()->fid, incoming->operation);
    }
  }
}

// Called each second. Returns false if a push has been lost, as one may be when the provider
// reconnects: later frames have passed it for too long.
bool Channel::age_pushes() {
  for (auto next = incoming_pushes_.begin(); next != incoming_pushes_.end();) {
    const auto incoming = next++;
    if (incoming->state == IncomingPush::kept) {
      if (++incoming->ticks > kTicksToKeep) forget(incoming);
    } else if (incoming->frames_received != received_ &&
               std::chrono::seconds(++incoming->ticks) > settings().connect_timeout) {
      return false;
    }
  }
  return true;
}

}  // namespace xe::fallback
