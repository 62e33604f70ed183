#include "api/posting.hpp"

#include "gpu/copy.hpp"
#include "proto/initiator.hpp"

namespace xe::api {
namespace {

using proto::Memory;
using proto::Peer;

Result<bool> push(Endpoint& endpoint, Buffers buffers, fi_addr_t destination,
                  const wire::Header& header, std::optional<wire::Target> target, void* context,
                  uint64_t flags) {
  const auto peer = ready_peer(endpoint, destination);
  if (!peer) return fail(peer);
  auto memory = endpoint.domain->commons.regions.locate(buffers.ranges, buffers.descriptors);
  if (!memory) return fail(memory);
  const size_t size = memory->size();
  if (target && target->size < size) {
    return fail(FI_EINVAL, "a write of {} bytes does not fit its target of {}", size, target->size);
  }

  // Small payloads on a device, or in several parts, are brought together here.
  std::array<std::byte, gpu::kLargestMappedRead> gathered;
  static_assert(gathered.size() >= wire::kInjectLimit);
  const bool is_contiguous = memory->on_host() && memory->segments().size() == 1;
  const std::byte* contiguous = is_contiguous ? memory->segments()[0].address : nullptr;
  if (flags & FI_INJECT) {
    if (size > wire::kInjectLimit) {
      return fail(FI_EMSGSIZE, "an inject of {} bytes is past the limit of {}", size,
                  wire::kInjectLimit);
    }
    if (!is_contiguous) {
      if (const auto copied = memory->gather_now(gathered.data()); !copied) return fail(copied);
      contiguous = gathered.data();
      *memory = Memory(gpu::host_span(contiguous, size));
    }
  } else if (!target && !is_contiguous && size <= gathered.size() &&
             (*peer)->sends_plainly(flags | FI_SEND) && memory->gather(gathered.data())) {
    contiguous = gathered.data();
  }
  if (!target && contiguous && send_plainly(**peer, {contiguous, size}, header, context, flags)) {
    return true;
  }

  const proto::Outlets& outlets = endpoint.engine.shop().outlets;
  proto::Ticket ticket{&outlets.send, context, FI_SEND | interface_of(header.flags & wire::kTagged),
                       flags};
  if (target) {
    target->size = size;
    ticket = {&outlets.write, context, FI_RMA | FI_WRITE, flags};
  }
  return proto::start_push(**peer, ticket, header, target, std::move(*memory));
}

Result<bool> receive(Endpoint& endpoint, Buffers buffers, fi_addr_t source,
                     proto::Selector selector, void* context, uint64_t flags) {
  if (!endpoint.enabled) return fail(FI_EOPBADSTATE, "the endpoint is not enabled");
  proto::Receiver& receiver = endpoint.engine.receiver();
  const bool claims = (flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM;
  if (!claims && source != FI_ADDR_UNSPEC && endpoint.directs_receives) {
    const auto peer = endpoint.engine.peer_at(source);
    if (!peer) return fail(peer);
    selector.source = *peer;
  }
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
  if (endpoint.engine.shop().is_plain && buffers.ranges.size() == 1 && !claims) {
    const iovec& range = buffers.ranges[0];
    receiver.post(receiver.make(range.iov_base, range.iov_len, context, flags), selector);
    return true;
  }
  // MPICH's claim passes a descriptor where an array of them belongs.
  auto memory = endpoint.domain->commons.regions.locate(buffers.ranges,
                                                        claims ? nullptr : buffers.descriptors);
  if (!memory) return fail(memory);
  void* address = buffers.ranges.empty() ? nullptr : buffers.ranges[0].iov_base;
  proto::Receive& made = receiver.make(address, std::move(*memory), context, flags);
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
  if (taken && *taken) {
    // A thread that sleeps in the domain may be the one to move this operation on.
    endpoint.domain->commons.bell.ring();
    return 0;
  }
  if (!taken && taken.error().code != FI_EAGAIN) return refuse(taken.error());
  endpoint.domain->progress();
  return -FI_EAGAIN;
}

ssize_t post_push(Endpoint& endpoint, Buffers buffers, fi_addr_t destination,
                  const wire::Header& header, std::optional<wire::Target> target, void* context,
                  uint64_t flags) {
  const Domain::Lock lock(*endpoint.domain);
  return conclude_post(endpoint,
                       push(endpoint, buffers, destination, header, target, context, flags));
}

ssize_t post_single(Endpoint& endpoint, Bytes payload, const SingleSend& send, uint64_t flags) {
  const iovec range{const_cast<std::byte*>(payload.data()), payload.size()};
  return post_push(endpoint, {{&range, 1}, &send.descriptor}, send.destination, send.header,
                   std::nullopt, send.context, flags);
}

ssize_t post_receive(Endpoint& endpoint, Buffers buffers, fi_addr_t source,
                     proto::Selector selector, void* context, uint64_t flags) {
  const Domain::Lock lock(*endpoint.domain);
  return conclude_post(endpoint, receive(endpoint, buffers, source, selector, context, flags));
}

}  // namespace xe::api
