// The target's side of atomics, and of the RMA that takes the software path. A wrong key, range or
// access right always ends up here, and fails one operation with a clear cause.
#pragma once

#include "rdm/peer.hpp"

namespace xe::rdm {

// Each of these handles the validated first packet of a peer's operation.
void serve_write(Peer& peer, const wire::Header& header, Bytes payload);
void serve_read(Peer& peer, const wire::Header& header, Bytes payload);
void serve_atomic(Peer& peer, const wire::Header& header, Bytes payload);
// Serves an atomic of a few bytes of host memory, whose packet has not been validated. Returns
// false, having done nothing, if it is any other or is not allowed.
bool try_serve_small_atomic(Peer& peer, const wire::Header& header, Bytes payload);
// Reports an access that the peer has made directly.
void serve_notice(Peer& peer, const wire::Header& header, Bytes payload);

// Removes the wire::Target from the front of `payload` and checks it against the registered
// regions. If the access is not allowed, it sends the peer a FIN with the error and returns
// nothing.
std::optional<Access> check_access(Peer& peer, const wire::Header& header, Bytes& payload,
                                   uint64_t rights);

// Counts a peer's finished access, and queues a CQ entry if it brought CQ data. `kind` is FI_RMA or
// FI_ATOMIC, together with FI_REMOTE_READ or FI_REMOTE_WRITE.
inline void report_access(Peer& peer, const wire::Header& header, uint64_t kind, size_t size,
                          const Region* region) {
  if (header.flags & wire::kPartial) return;
  const CompletionBindings& bindings = peer.ep().bindings();
  const bool wrote = kind & FI_REMOTE_WRITE;
  const Cqe cqe{{nullptr, kind | FI_REMOTE_CQ_DATA, header.tag + size, nullptr, header.data, 0},
                peer.fi_addr()};
  (wrote ? bindings.remote_write : bindings.remote_read)
      .succeed(cqe, header.flags & wire::kHasData);
  if (wrote && region != nullptr && region->writes != nullptr) region->writes->add(true);
}

inline void report_access(Peer& peer, const wire::Header& header, uint64_t kind,
                          const Access& access) {
  report_access(peer, header, kind, access.memory.size(), access.region.get());
}

inline Error region_closed() {
  return {FI_EKEYREJECTED, "the region was closed during the access"};
}

}  // namespace xe::rdm
