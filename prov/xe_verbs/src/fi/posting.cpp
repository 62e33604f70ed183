// The slow paths of posting sends and receives. They take the domain's lock, find out what kind of
// memory the buffers are, and create a request where one is needed.
#include "fi/posting.hpp"

#include "gpu/copy.hpp"
#include "rdm/initiator.hpp"

namespace xe::fi {
namespace {

using rdm::Memory;
using rdm::Peer;

using Gathered = std::array<std::byte, gpu::kMaxMappedRead>;

// Tries the fast path for a buffer whose kind has been queried. A small device buffer is read
// through its CPU mapping.
bool try_send_queried(Peer& peer, const gpu::Span& span, const SingleSend& send, uint64_t flags) {
  if (!peer.can_send_fast(flags | FI_SEND)) return false;
  Gathered gathered;
  if (!span.on_host() && !rdm::read_by_cpu(gathered.data(), span)) return false;
  const Bytes payload(span.on_host() ? span.address : gathered.data(), span.size);
  if (!try_send_fast(peer, payload, send.header, send.context, flags)) return false;
  if (!span.on_host()) count(Counter::device_eager_bytes, span.size);
  return true;
}

// Ends a successful post. It wakes any thread that sleeps in the domain, since that thread may be
// the one to make progress on the operation.
ssize_t accept_post(Endpoint& endpoint) {
  endpoint.domain->resources().wakeup().notify();
  endpoint.domain->check_queued_injects();
  return 0;
}

// Sets the selector's peer from `source`, if the endpoint has FI_DIRECTED_RECV.
[[gnu::always_inline]] inline Status resolve_source(Endpoint& endpoint, fi_addr_t source,
                                                    rdm::Selector& selector) {
  if (!endpoint.enabled) return fail(FI_EOPBADSTATE, "the endpoint is not enabled");
  if (source == FI_ADDR_UNSPEC || !endpoint.directs_receives) return {};
  selector.source = endpoint.rdm.known_peer(source);
  if (selector.source != nullptr) return {};
  return endpoint.rdm.peer_at(source).map([&](Peer* peer) { selector.source = peer; });
}

// Posts a receive of any form: vectored, multi-receive, peek, claim or discard.
Status receive(Endpoint& endpoint, Buffers buffers, fi_addr_t source, rdm::Selector selector,
               void* context, uint64_t flags) {
  const bool claims = (flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM;
  if (const auto directed = resolve_source(endpoint, claims ? FI_ADDR_UNSPEC : source, selector);
      !directed) {
    return fail(directed);
  }
  rdm::Receiver& receiver = endpoint.rdm.receiver();
  if (flags & FI_PEEK) {
    endpoint.domain->progress();
    receiver.peek(selector, context, flags);
    return {};
  }
  if (claims && !receiver.is_claimed(context)) {
    return fail(FI_EINVAL, "no message has been claimed with this context");
  }
  if (claims && (flags & FI_DISCARD)) {
    receiver.discard_claimed(context, flags);
    return {};
  }
  if ((flags & FI_MULTI_RECV) && (buffers.ranges.size() != 1 || claims)) {
    return fail(FI_EINVAL, "a multi-receive takes one buffer, and cannot claim");
  }

  flags = (flags & (FI_COMPLETION | FI_MULTI_RECV)) | interface_of(selector.tagged);
  // A claim's descriptors are ignored, because MPICH passes one descriptor where an array of them
  // belongs.
  auto memory = endpoint.domain->resources().regions().query_pointer(
      buffers.ranges, claims ? nullptr : buffers.descriptors);
  if (!memory) return fail(memory);
  void* address = buffers.ranges.empty() ? nullptr : buffers.ranges[0].iov_base;
  rdm::Receive& made = receiver.make(address, std::move(*memory), context, flags);
  if (claims) {
    receiver.receive_claimed(made);
  } else {
    receiver.post(made, selector);
  }
  return {};
}

}  // namespace

Status gather_inject(Memory& memory, InjectBuffer& buffer) {
  if (memory.size() > buffer.size()) {
    return fail(FI_EMSGSIZE, "an inject of {} bytes is past the limit of {}", memory.size(),
                buffer.size());
  }
  if (memory.on_host() && memory.segments().size() <= 1) return {};
  return memory.gather_now(buffer.data()).map([&] {
    memory.count_eager();
    memory = Memory(gpu::host_span(buffer.data(), memory.size()));
  });
}

Status send_memory(Endpoint& endpoint, Peer& peer, Memory&& memory, const wire::Header& header,
                   void* context, uint64_t flags) {
  InjectBuffer injected;
  if (flags & FI_INJECT) {
    if (auto gathered = gather_inject(memory, injected); !gathered) return gathered;
  }
  // A small payload that is on a device or in several segments is gathered here.
  Gathered gathered;
  const size_t size = memory.size();
  const std::byte* contiguous = nullptr;
  if (memory.on_host() && memory.segments().size() == 1) {
    contiguous = memory.segments()[0].address;
  } else if (size <= gathered.size() && peer.can_send_fast(flags | FI_SEND) &&
             memory.gather(gathered.data())) {
    contiguous = gathered.data();
  }
  if (contiguous && try_send_fast(peer, {contiguous, size}, header, context, flags)) {
    memory.count_eager();
    return {};
  }
  const rdm::OpContext op_context{&peer.ep().bindings().send, context,
                                  FI_SEND | interface_of(header.flags & wire::kTagged), flags};
  if (!(flags & FI_INJECT) || !peer.ep().serves_mpi()) {
    return rdm::start_send(peer, op_context, header, std::move(memory));
  }
  Status queued = rdm::queue_inject(peer, op_context, header, {contiguous, size});
  // A program that only sends makes no other progress.
  if (peer.has_pending()) endpoint.domain->progress();
  if (peer.has_pending()) endpoint.domain->serve_queued_injects();
  return queued;
}

Result<Peer*> ready_peer(Endpoint& endpoint, fi_addr_t number) {
  if (!endpoint.enabled) return fail(FI_EOPBADSTATE, "the endpoint is not enabled");
  auto peer = endpoint.rdm.peer_at(number);
  if (!peer) return peer;
  if (const auto connected = endpoint.rdm.connect(**peer); !connected) return fail(connected);
  if (!(*peer)->has_room()) return Failure(Error{FI_EAGAIN, {}});
  return peer;
}

ssize_t finish_post(Endpoint& endpoint, const Status& posted) {
  if (posted) return accept_post(endpoint);
  if (posted.error().code != FI_EAGAIN) return log_and_return(posted.error());
  endpoint.domain->progress();
  return -FI_EAGAIN;
}

ssize_t post_send(Endpoint& endpoint, Buffers buffers, fi_addr_t destination,
                  const wire::Header& header, void* context, uint64_t flags) {
  const Domain::Lock lock(*endpoint.domain);
  const auto peer = ready_peer(endpoint, destination);
  if (!peer) return finish_post(endpoint, fail(peer));
  auto memory =
      endpoint.domain->resources().regions().query_pointer(buffers.ranges, buffers.descriptors);
  if (!memory) return finish_post(endpoint, fail(memory));
  return finish_post(endpoint,
                     send_memory(endpoint, **peer, std::move(*memory), header, context, flags));
}

ssize_t post_single(Endpoint& endpoint, Bytes payload, const SingleSend& send, uint64_t flags) {
  const Domain::Lock lock(*endpoint.domain);
  auto span = endpoint.domain->resources().regions().query_pointer(payload.data(), payload.size(),
                                                                   send.descriptor);
  if (!span) return finish_post(endpoint, fail(span));
  Peer* known = endpoint.rdm.known_peer(send.destination);
  if (known != nullptr && try_send_queried(*known, *span, send, flags))
    return accept_post(endpoint);
  const auto peer = ready_peer(endpoint, send.destination);
  if (!peer) return finish_post(endpoint, fail(peer));
  return finish_post(endpoint, send_memory(endpoint, **peer, Memory(std::move(*span)), send.header,
                                           send.context, flags));
}

ssize_t post_single_receive(Endpoint& endpoint, void* buffer, size_t size, void* descriptor,
                            fi_addr_t source, rdm::Selector selector, void* context,
                            uint64_t flags) {
  const Domain::Lock lock(*endpoint.domain);
  if (const auto directed = resolve_source(endpoint, source, selector); !directed) {
    return finish_post(endpoint, fail(directed));
  }
  auto span = endpoint.domain->resources().regions().query_pointer(buffer, size, descriptor);
  if (!span) return finish_post(endpoint, fail(span));
  flags = (flags & FI_COMPLETION) | interface_of(selector.tagged);
  rdm::Receiver& receiver = endpoint.rdm.receiver();
  if (!span->on_host() || !receiver.try_post_fast(buffer, size, context, flags, selector)) {
    receiver.post(receiver.make(buffer, std::move(*span), context, flags), selector);
  }
  return accept_post(endpoint);
}

ssize_t post_receive(Endpoint& endpoint, Buffers buffers, fi_addr_t source, rdm::Selector selector,
                     void* context, uint64_t flags) {
  const Domain::Lock lock(*endpoint.domain);
  return finish_post(endpoint, receive(endpoint, buffers, source, selector, context, flags));
}

}  // namespace xe::fi
