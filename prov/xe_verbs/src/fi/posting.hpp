// What every data transfer call comes down to. The inline parts are the whole of the commonest
// case: one small host buffer, a connected peer, and no lock.
#pragma once

#include <span>

#include "fi/endpoint.hpp"

namespace xe::fi {

struct Buffers {
  std::span<const iovec> ranges;
  void* const* descriptors;
};

// The flags of fi_inject and its like: no entry, whatever the endpoint's defaults.
constexpr uint64_t kInjectCall = FI_INJECT;

inline wire::Header header_for(wire::Type type, uint8_t flags, uint64_t tag, uint64_t data,
                               bool has_data) {
  return {type, static_cast<uint8_t>(flags | (has_data ? wire::kHasData : 0)),
          0,    0,
          tag,  has_data ? data : 0};
}

inline uint64_t interface_of(bool tagged) { return tagged ? FI_TAGGED : FI_MSG; }

// With the lock held: the peer, connected and with room for another operation.
Result<rdm::Peer*> ready_peer(Endpoint& endpoint, fi_addr_t number);

// With the lock held: the call's answer, given whether the operation was taken.
ssize_t conclude_post(Endpoint& endpoint, const Result<bool>& taken);

// A message, or with a target a write, whose size is filled in here.
ssize_t post_push(Endpoint& endpoint, Buffers buffers, fi_addr_t destination,
                  const wire::Header& header, std::optional<wire::Target> target, void* context,
                  uint64_t flags);

ssize_t post_receive(Endpoint& endpoint, Buffers buffers, fi_addr_t source, rdm::Selector selector,
                     void* context, uint64_t flags);

// One buffer and nothing else: no peek, claim or multi-receive.
ssize_t post_single_receive(Endpoint& endpoint, void* buffer, size_t size, void* descriptor,
                            fi_addr_t source, rdm::Selector selector, void* context,
                            uint64_t flags);

[[gnu::always_inline]] inline bool send_plainly(rdm::Peer& peer, Bytes payload,
                                                const wire::Header& header, void* context,
                                                uint64_t flags) {
  const uint64_t kind = FI_SEND | interface_of(header.flags & wire::kTagged);
  if (!peer.send_plainly(header, payload, flags | FI_SEND)) return false;
  rdm::Workshop& shop = peer.shop();
  ++shop.sent;
  shop.eager_bytes.add(payload.size());
  shop.outlets.send.succeed({{context, kind, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL},
                            flags & FI_COMPLETION);
  return true;
}

// One buffer, with the rest of the call gathered so that the fast path keeps few registers.
struct SingleSend {
  wire::Header header;
  const void* descriptor;
  fi_addr_t destination;
  void* context;
};

ssize_t post_single(Endpoint& endpoint, Bytes payload, const SingleSend& send, uint64_t flags);

[[gnu::always_inline]] inline ssize_t send_one(fid_ep* handle, const void* buffer, size_t size,
                                               const void* descriptor, fi_addr_t destination,
                                               const wire::Header& header, void* context,
                                               uint64_t flags) {
  Endpoint& endpoint = endpoint_of(handle);
  const SingleSend send{header, descriptor, destination, context};
  const Bytes payload = bytes_at(buffer, size);
  rdm::Peer* peer =
      endpoint.engine.shop().is_plain ? endpoint.engine.known_peer(destination) : nullptr;
  if (peer != nullptr && send_plainly(*peer, payload, send.header, context, flags)) [[likely]]
    return 0;
  return post_single(endpoint, payload, send, flags);
}

[[gnu::always_inline]] inline bool receive_plainly(Endpoint& endpoint, void* buffer, size_t size,
                                                   fi_addr_t source, rdm::Selector selector,
                                                   void* context, uint64_t flags) noexcept {
  if (!endpoint.engine.shop().is_plain) return false;
  if (source != FI_ADDR_UNSPEC && endpoint.directs_receives) {
    selector.source = endpoint.engine.known_peer(source);
    if (selector.source == nullptr) return false;
  }
  return endpoint.engine.receiver().post_plainly(buffer, size, context,
                                                 flags | interface_of(selector.tagged), selector);
}

}  // namespace xe::fi
