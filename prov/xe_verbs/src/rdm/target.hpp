// Serves peers' RMA and atomics. They run in software, so a wrong key, range or right is refused by
// name and harms no other traffic, and no peer ever holds a key that can write.
#pragma once

#include "rdm/peer.hpp"

namespace xe::rdm {

// Each takes a validated packet.
void serve_write(Peer& peer, const wire::Header& header, Bytes payload);
void serve_read(Peer& peer, const wire::Header& header, Bytes payload);
void serve_atomic(Peer& peer, const wire::Header& header, Bytes payload);

// Takes the Target off the payload and checks it. A refusal has been sent to the peer.
std::optional<Access> admit_access(Peer& peer, const wire::Header& header, Bytes& payload,
                                   uint64_t rights);

// Counts a peer's finished access, and queues an entry if it brought CQ data. `kind` is FI_RMA or
// FI_ATOMIC, with FI_REMOTE_READ or FI_REMOTE_WRITE.
void report_access(Peer& peer, const wire::Header& header, uint64_t kind, const Access& access);

inline Error region_closed() {
  return {FI_EKEYREJECTED, "the region was closed during the access"};
}

}  // namespace xe::rdm
