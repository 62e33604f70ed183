// Starts the operations that cannot end within the call that posts them. Each function returns
// false, with nothing done, for an inject that cannot go now.
#pragma once

#include "rdm/peer.hpp"

namespace xe::rdm {

// A message, or with a target a write. The header has its type, flags, tag and data. An inject's
// memory is on the host.
bool start_push(Peer& peer, const Ticket& ticket, const wire::Header& header,
                const std::optional<wire::Target>& target, Memory&& payload);

// A read or an atomic: one packet, whose answer lands in `result`.
bool start_request(Peer& peer, const Ticket& ticket, const wire::Header& header, Bytes request,
                   Memory&& result);

}  // namespace xe::rdm
