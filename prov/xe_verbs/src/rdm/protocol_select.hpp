// Protocol selection: whether a payload is sent eagerly or by rendezvous. The inline fast path
// (Peer::try_send_eager), queued sends (SendOp) and replies to RMA reads (ReadTargetOp) all ask
// here. The functions are pure, so a send that has to wait simply asks again when it is retried.
#pragma once

#include <rdma/fabric.h>

#include <algorithm>

#include "wire/packets.hpp"

namespace xe::rdm {

enum class Protocol {
  eager,       // The payload travels in the first packet.
  rendezvous,  // The first packet is an RTS, and the payload waits at the sender.
};

// What a payload belongs to.
enum class Traffic {
  message,  // The receiver may have to buffer it until a receive is posted, so it costs credit.
  rma,      // A write, or the reply to a read. Its destination is known, so it costs no credit.
};

// What one peer can accept eagerly at this moment.
struct EagerLimits {
  // Returns the largest payload that fits one packet.
  constexpr size_t max_size(bool on_host) const {
    return on_host ? max_host_size : wire::kEagerLimit;
  }

  size_t credit;         // How many more bytes of eager messages the peer is willing to buffer.
  size_t max_host_size;  // Some transports carry larger packets than wire::kEagerLimit.
};

// Chooses the protocol for `size` bytes. `flags` are the operation's libfabric flags. An inject
// has at most wire::kInjectLimit bytes, and is always eager because its buffer may be reused at
// once.
[[gnu::always_inline]] constexpr Protocol select_protocol(Traffic traffic, size_t size,
                                                          bool on_host, uint64_t flags,
                                                          const EagerLimits& limits) {
  if (traffic == Traffic::rma) {
    return size <= limits.max_size(on_host) ? Protocol::eager : Protocol::rendezvous;
  }
  if (size > wire::kInjectLimit && size > std::min(limits.credit, limits.max_size(on_host))) {
    return Protocol::rendezvous;
  }
  // The receiver acknowledges an eager message on arrival, but an RTS only once it has matched.
  const bool waits_for_match = (flags & (FI_MATCH_COMPLETE | FI_INJECT)) == FI_MATCH_COMPLETE;
  return waits_for_match ? Protocol::rendezvous : Protocol::eager;
}

// Returns whether a rendezvous is large enough to be worth registering memory for. A smaller one
// happens only without credit or under FI_MATCH_COMPLETE, and is streamed in packets.
constexpr bool is_worth_remote_read(size_t size) { return size > wire::kEagerLimit; }

}  // namespace xe::rdm
