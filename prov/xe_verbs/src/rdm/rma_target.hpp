// The target's side of atomics, and of the RMA that takes the software path. A wrong key, range or
// access right always ends up here, and fails one operation with a clear cause.
#pragma once

#include "rdm/peer.hpp"

namespace xe::rdm {

// Each of these handles the validated first packet of a peer's operation.
void serve_write(Peer& peer, const wire::Header& header, Bytes payload);
void serve_read(Peer& peer, const wire::Header& header, Bytes payload);
void serve_atomic(Peer& peer, const wire::Header& header, Bytes payload);
// Reports an access that the peer has made directly.
void serve_notice(Peer& peer, const wire::Header& header, Bytes payload);

// Removes the wire::Target from the front of `payload` and checks it against the registered
// regions. If the access is not allowed, it sends the peer a FIN with the error and returns
// nothing.
std::optional<Access> check_access(Peer& peer, const wire::Header& header, Bytes& payload,
                                   uint64_t rights);

// Counts a peer's finished access, and queues a CQ entry if it brought CQ data. `kind` is FI_RMA or
// FI_ATOMIC, together with FI_REMOTE_READ or FI_REMOTE_WRITE.
void report_access(Peer& peer, const wire::Header& header, uint64_t kind, const Access& access);

inline Error region_closed() {
  return {FI_EKEYREJECTED, "the region was closed during the access"};
}

}  // namespace xe::rdm
