// The common code behind every data transfer call. The inline functions are the whole fast path,
// which serves one small host buffer, a connected peer and a domain with no lock. Everything else
// goes through posting.cpp.
#pragma once

#include <span>

#include "fi/endpoint.hpp"

namespace xe::fi {

struct Buffers {
  std::span<const iovec> ranges;
  void* const* descriptors;
};

// The flags of fi_inject and its variants. They never get a CQ entry, whatever the endpoint's
// defaults are.
constexpr uint64_t kInjectCall = FI_INJECT;

inline wire::Header header_for(wire::Type type, uint8_t flags, uint64_t tag, uint64_t data,
                               bool has_data) {
  return {type, static_cast<uint8_t>(flags | (has_data ? wire::kHasData : 0)),
          0,    0,
          tag,  has_data ? data : 0};
}

inline uint64_t interface_of(bool tagged) { return tagged ? FI_TAGGED : FI_MSG; }

// Returns the peer, with its connection started and with room for another operation. The caller
// holds the lock.
Result<rdm::Peer*> ready_peer(Endpoint& endpoint, fi_addr_t number);

// Checks the size of an inject. If its memory is not one range on the host, it is gathered into
// `buffer`, which `memory` then describes.
using InjectBuffer = std::array<std::byte, wire::kInjectLimit>;
Status gather_inject(rdm::Memory& memory, InjectBuffer& buffer);

// Sends a message from memory of any kind. A small one still gets a chance at the fast path;
// anything else becomes a SendOp. The caller holds the lock.
Status send_memory(Endpoint& endpoint, rdm::Peer& peer, rdm::Memory&& memory,
                   const wire::Header& header, void* context, uint64_t flags);

// Turns the result of posting into the call's return value. On FI_EAGAIN it makes progress, so that
// a retry can succeed. The caller holds the lock.
ssize_t finish_post(Endpoint& endpoint, const Status& posted);

ssize_t post_send(Endpoint& endpoint, Buffers buffers, fi_addr_t destination,
                  const wire::Header& header, void* context, uint64_t flags);

ssize_t post_receive(Endpoint& endpoint, Buffers buffers, fi_addr_t source, rdm::Selector selector,
                     void* context, uint64_t flags);

// Posts a receive into one buffer, with no peek, claim or multi-receive.
ssize_t post_single_receive(Endpoint& endpoint, void* buffer, size_t size, void* descriptor,
                            fi_addr_t source, rdm::Selector selector, void* context,
                            uint64_t flags);

// An endpoint that is not enabled needs no test, since it has no known peer and no spare receive.
[[gnu::always_inline]] inline bool takes_fast_path(Endpoint& endpoint, const void* buffer,
                                                   size_t size) {
  return endpoint.domain->has_fast_path() && rdm::is_small_host_buffer(buffer, size);
}

// Sends an eager message from host memory and reports its completion at once. Returns false, having
// done nothing, if it needs the slow path.
[[gnu::always_inline]] inline bool try_send_fast(rdm::Peer& peer, Bytes payload,
                                                 const wire::Header& header, void* context,
                                                 uint64_t flags) {
  const uint64_t kind = FI_SEND | interface_of(header.flags & wire::kTagged);
  if (!peer.try_send_eager(header, payload, flags | FI_SEND)) return false;
  rdm::EpContext& ep = peer.ep();
  ep.count_sent();
  ep.count_eager_bytes(payload.size());
  ep.bindings().send.succeed({{context, kind, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL},
                             flags & FI_COMPLETION);
  return true;
}

// The same for a few bytes to a peer on this node. It calls no function, so its caller saves few
// registers. `flags` must include FI_SEND.
[[gnu::always_inline]] inline bool try_send_inline(Endpoint& endpoint, Bytes payload,
                                                   fi_addr_t destination,
                                                   const wire::Header& header, void* context,
                                                   uint64_t flags) noexcept {
  if (!endpoint.domain->has_fast_path()) return false;
  rdm::Peer* peer = endpoint.rdm.known_peer(destination);
  if (peer == nullptr || !peer->has_ring() || payload.size() > kFewBytes ||
      !gpu::HostPages::contains(payload.data())) {
    return false;
  }
  rdm::EpContext& ep = endpoint.rdm.ep();
  rdm::CompletionQueue* cq = ep.fast_send_cq();
  if (cq == nullptr || ((flags & FI_COMPLETION) && !cq->has_room()) ||
      !peer->try_send_inline(header, payload, flags)) {
    return false;
  }
  ep.count_sent();
  ep.count_eager_bytes(payload.size());
  const uint64_t kind = FI_SEND | interface_of(header.flags & wire::kTagged);
  if (flags & FI_COMPLETION)
    cq->push_in_room({{context, kind, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL});
  return true;
}

// The arguments of a send from one buffer. They are grouped so that the fast path keeps few
// registers live.
struct SingleSend {
  wire::Header header;
  const void* descriptor;
  fi_addr_t destination;
  void* context;
};

// Sends one buffer when the inline path cannot: it takes the lock and asks what kind of memory the
// buffer is.
ssize_t post_single(Endpoint& endpoint, Bytes payload, const SingleSend& send, uint64_t flags);

// The entry point of every send from one buffer.
[[gnu::always_inline]] inline ssize_t send_one(fid_ep* handle, const void* buffer, size_t size,
                                               const void* descriptor, fi_addr_t destination,
                                               const wire::Header& header, void* context,
                                               uint64_t flags) {
  Endpoint& endpoint = endpoint_of(handle);
  const SingleSend send{header, descriptor, destination, context};
  const Bytes payload = bytes_at(buffer, size);
  rdm::Peer* peer =
      takes_fast_path(endpoint, buffer, size) ? endpoint.rdm.known_peer(destination) : nullptr;
  if (peer != nullptr && try_send_fast(*peer, payload, send.header, context, flags)) [[likely]]
    return 0;
  return post_single(endpoint, payload, send, flags);
}

// Posts a receive into one host buffer. Returns false, having done nothing, if it needs the slow
// path. `flags` must include FI_TAGGED or FI_MSG.
[[gnu::always_inline]] inline bool try_recv_fast(Endpoint& endpoint, void* buffer, size_t size,
                                                 fi_addr_t source, rdm::Selector selector,
                                                 void* context, uint64_t flags) noexcept {
  if (!takes_fast_path(endpoint, buffer, size)) return false;
  if (source != FI_ADDR_UNSPEC && endpoint.directs_receives) {
    selector.source = endpoint.rdm.known_peer(source);
    if (selector.source == nullptr) return false;
  }
  return endpoint.rdm.receiver().try_post_fast(buffer, size, context, flags, selector);
}

}  // namespace xe::fi
