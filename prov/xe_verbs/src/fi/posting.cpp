#include "fi/posting.hpp"

#include "gpu/copy.hpp"
#include "rdm/initiator.hpp"

namespace xe::fi {
namespace {

using rdm::Memory;
using rdm::Peer;

using Gathered = std::array<std::byte, gpu::kMaxMappedRead>;
static_assert(sizeof(Gathered) >= wire::kInjectLimit);

Result<bool> push(Peer& peer, Memory&& memory, const wire::Header& header,
                  std::optional<wire::Target> target, void* context, uint64_t flags) {
  const size_t size = memory.size();
  if (target && target->size < size) {
    return fail(FI_EINVAL, "a write of {} bytes does not fit its target of {}", size, target->size);
  }

  // Small payloads on a device, or in several parts, are brought together here.
  Gathered gathered;
  const bool is_contiguous = memory.on_host() && memory.segments().size() == 1;
  const std::byte* contiguous = is_contiguous ? memory.segments()[0].address : nullptr;
  if (flags & FI_INJECT) {
    if (size > wire::kInjectLimit) {
      return fail(FI_EMSGSIZE, "an inject of {} bytes is past the limit of {}", size,
                  wire::kInjectLimit);
    }
    if (!is_contiguous) {
      if (const auto copied = memory.gather_now(gathered.data()); !copied) return fail(copied);
      contiguous = gathered.data();
      memory = Memory(gpu::host_span(contiguous, size));
    }
  } else if (!target && !is_contiguous && size <= gathered.size() &&
             peer.sends_plainly(flags | FI_SEND) && memory.gather(gathered.data())) {
    contiguous = gathered.data();
  }
  if (!target && contiguous && send_plainly(peer, {contiguous, size}, header, context, flags)) {
    return true;
  }

  const rdm::Outlets& outlets = peer.shop().outlets;
  rdm::Ticket ticket{&outlets.send, context, FI_SEND | interface_of(header.flags & wire::kTagged),
                     flags};
  if (target) {
    target->size = size;
    ticket = {&outlets.write, context, FI_RMA | FI_WRITE, flags};
  }
  return rdm::start_push(peer, ticket, header, target, std::move(memory));
}

// What send_one does, for a buffer that first had to be located.
bool send_located(Peer& peer, const gpu::Span& span, const SingleSend& send, uint64_t flags) {
  if (!peer.sends_plainly(flags | FI_SEND)) return false;
  Gathered gathered;
  if (!span.on_host() && !rdm::read_by_cpu(gathered.data(), span)) return false;
  const Bytes payload(span.on_host() ? span.address : gathered.data(), span.size);
  return send_plainly(peer, payload, send.header, send.context, flags);
}

// A thread that sleeps in the domain may be the one to move the operation on.
ssize_t accept_post(Endpoint& endpoint) {
  endpoint.domain->commons.wakeup.notify();
  return 0;
}

// Fills in the selector's source, if the endpoint heeds one.
[[gnu::always_inline]] inline Status direct(Endpoint& endpoint, fi_addr_t source,
                                            rdm::Selector& selector) {
  if (!endpoint.enabled) return fail(FI_EOPBADSTATE, "the endpoint is not enabled");
  if (source == FI_ADDR_UNSPEC || !endpoint.directs_receives) return {};
  selector.source = endpoint.engine.known_peer(source);
  if (selector.source != nullptr) return {};
  return endpoint.engine.peer_at(source).map([&](Peer* peer) { selector.source = peer; });
}

Result<bool> receive(Endpoint& endpoint, Buffers buffers, fi_addr_t source, rdm::Selector selector,
                     void* context, uint64_t flags) {
  const bool claims = (flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM;
  if (const auto directed = direct(endpoint, claims ? FI_ADDR_UNSPEC : source, selector);
      !directed) {
    return fail(directed);
  }
  rdm::Receiver& receiver = endpoint.engine.receiver();
  if (flags & FI_PEEK) {
    endpoint.domain->progress();
    receiver.peek(selector, context, flags);
    return true;
  }
  if (claims && !receiver.is_claimed(context)) {
    return fail(FI_EINVAL, "no message has been claimed with this context");
  }
  if (claims && (flags & FI_DISCARD)) {
    receiver.discard_claimed(context, flags);
    return true;
  }
  if ((flags & FI_MULTI_RECV) && (buffers.ranges.size() != 1 || claims)) {
    return fail(FI_EINVAL, "a multi-receive takes one buffer, and cannot claim");
  }

  flags = (flags & (FI_COMPLETION | FI_MULTI_RECV)) | interface_of(selector.tagged);
  // MPICH's claim passes a descriptor where an array of them belongs.
  auto memory = endpoint.domain->commons.regions.query_pointer(
      buffers.ranges, claims ? nullptr : buffers.descriptors);
  if (!memory) return fail(memory);
  void* address = buffers.ranges.empty() ? nullptr : buffers.ranges[0].iov_base;
  rdm::Receive& made = receiver.make(address, std::move(*memory), context, flags);
  if (claims) {
    receiver.receive_claimed(made);
  } else {
    receiver.post(made, selector);
  }
  return true;
}

}  // namespace

Result<Peer*> ready_peer(Endpoint& endpoint, fi_addr_t number) {
  if (!endpoint.enabled) return fail(FI_EOPBADSTATE, "the endpoint is not enabled");
  auto peer = endpoint.engine.peer_at(number);
  if (!peer) return peer;
  if (const auto connected = endpoint.engine.connect(**peer); !connected) return fail(connected);
  if (!(*peer)->has_room()) return Failure(Error{FI_EAGAIN, {}});
  return peer;
}

ssize_t conclude_post(Endpoint& endpoint, const Result<bool>& taken) {
  if (taken && *taken) return accept_post(endpoint);
  if (!taken && taken.error().code != FI_EAGAIN) return log_and_return(taken.error());
  endpoint.domain->progress();
  return -FI_EAGAIN;
}

ssize_t post_push(Endpoint& endpoint, Buffers buffers, fi_addr_t destination,
                  const wire::Header& header, std::optional<wire::Target> target, void* context,
                  uint64_t flags) {
  const Domain::Lock lock(*endpoint.domain);
  const auto peer = ready_peer(endpoint, destination);
  if (!peer) return conclude_post(endpoint, fail(peer));
  auto memory = endpoint.domain->commons.regions.query_pointer(buffers.ranges, buffers.descriptors);
  if (!memory) return conclude_post(endpoint, fail(memory));
  return conclude_post(endpoint, push(**peer, std::move(*memory), header, target, context, flags));
}

ssize_t post_single(Endpoint& endpoint, Bytes payload, const SingleSend& send, uint64_t flags) {
  const Domain::Lock lock(*endpoint.domain);
  auto span = endpoint.domain->commons.regions.query_pointer(payload.data(), payload.size(),
                                                             send.descriptor);
  if (!span) return conclude_post(endpoint, fail(span));
  Peer* known = endpoint.engine.known_peer(send.destination);
  if (known != nullptr && send_located(*known, *span, send, flags)) return accept_post(endpoint);
  const auto peer = ready_peer(endpoint, send.destination);
  if (!peer) return conclude_post(endpoint, fail(peer));
  return conclude_post(endpoint, push(**peer, Memory(std::move(*span)), send.header, std::nullopt,
                                      send.context, flags));
}

ssize_t post_single_receive(Endpoint& endpoint, void* buffer, size_t size, void* descriptor,
                            fi_addr_t source, rdm::Selector selector, void* context,
                            uint64_t flags) {
  const Domain::Lock lock(*endpoint.domain);
  if (const auto directed = direct(endpoint, source, selector); !directed) {
    return conclude_post(endpoint, fail(directed));
  }
  auto span = endpoint.domain->commons.regions.query_pointer(buffer, size, descriptor);
  if (!span) return conclude_post(endpoint, fail(span));
  flags = (flags & FI_COMPLETION) | interface_of(selector.tagged);
  rdm::Receiver& receiver = endpoint.engine.receiver();
  if (!span->on_host() || !receiver.post_plainly(buffer, size, context, flags, selector)) {
    receiver.post(receiver.make(buffer, std::move(*span), context, flags), selector);
  }
  return accept_post(endpoint);
}

ssize_t post_receive(Endpoint& endpoint, Buffers buffers, fi_addr_t source, rdm::Selector selector,
                     void* context, uint64_t flags) {
  const Domain::Lock lock(*endpoint.domain);
  return conclude_post(endpoint, receive(endpoint, buffers, source, selector, context, flags));
}

}  // namespace xe::fi
