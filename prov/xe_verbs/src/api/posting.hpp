// What every data transfer call comes down to. The inline parts are the whole of the commonest
// case: one small host buffer, a connected peer, and no lock.
#pragma once

#include <span>

#include "api/endpoint.hpp"

namespace xe::api {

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
Result<proto::Peer*> ready_peer(Endpoint& endpoint, fi_addr_t number);

// With the lock held: the call's answer, given whether the operation was taken.
ssize_t conclude_post(Endpoint& endpoint, const Result<bool>& taken);

// A message, or with a target a write, whose size is filled in here.
ssize_t post_push(Endpoint& endpoint, Buffers buffers, fi_addr_t destination,
                  const wire::Header& header, std::optional<wire::Target> target, void* context,
                  uint64_t flags);

ssize_t post_receive(Endpoint& endpoint, Buffers buffers, fi_addr_t source,
                     proto::Selector selector, void* context, uint64_t flags);

inline bool is_plain(Endpoint& endpoint) {
  return !endpoint.domain->is_locked() && !endpoint.domain->commons.regions.needs_locating();
}

[[gnu::always_inline]] inline bool send_plainly(proto::Peer& peer, Bytes payload,
                                                const wire::Header& header, void* context,
                                                uint64_t flags) {
  if (!peer.send_plainly(header, payload, flags | FI_SEND)) return false;
  proto::Workshop& shop = peer.shop();
  ++shop.sent;
  shop.eager_bytes.add(payload.size());
  const uint64_t kind = FI_SEND | interface_of(header.flags & wire::kTagged);
  shop.outlets.send.succeed({{context, kind, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL},
                            flags & FI_COMPLETION);
  return true;
}

[[gnu::always_inline]] inline ssize_t send_one(fid_ep* handle, const void* buffer, size_t size,
                                               void* descriptor, fi_addr_t destination,
                                               const wire::Header& header, void* context,
                                               uint64_t flags) {
  Endpoint& endpoint = endpoint_of(handle);
  proto::Peer* peer = is_plain(endpoint) ? endpoint.engine.known_peer(destination) : nullptr;
  if (peer != nullptr && send_plainly(*peer, bytes_at(buffer, size), header, context, flags))
    return 0;
  const iovec range{const_cast<void*>(buffer), size};
  return post_push(endpoint, {{&range, 1}, &descriptor}, destination, header, std::nullopt, context,
                   flags);
}

[[gnu::always_inline]] inline ssize_t receive_one(fid_ep* handle, void* buffer, size_t size,
                                                  void* descriptor, fi_addr_t source, bool tagged,
                                                  uint64_t tag, uint64_t ignore, void* context,
                                                  uint64_t flags) {
  Endpoint& endpoint = endpoint_of(handle);
  if (is_plain(endpoint) && endpoint.enabled) {
    const bool from_any = source == FI_ADDR_UNSPEC || !endpoint.directs_receives;
    proto::Peer* peer = from_any ? nullptr : endpoint.engine.known_peer(source);
    if (from_any || peer != nullptr) {
      proto::Receiver& receiver = endpoint.engine.receiver();
      receiver.post(receiver.make(buffer, size, context, flags | interface_of(tagged)),
                    {peer, tagged, tag, ignore});
      return 0;
    }
  }
  const iovec range{buffer, size};
  return post_receive(endpoint, {{&range, 1}, &descriptor}, source, {nullptr, tagged, tag, ignore},
                      context, flags);
}

}  // namespace xe::api
