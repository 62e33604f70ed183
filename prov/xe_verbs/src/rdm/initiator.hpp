// Starts the operations that the application posts and that cannot complete within the posting
// call. Both functions fail only with FI_EAGAIN, having done nothing, for an inject that cannot be
// sent now. Every other failure is reported as a completion.
#pragma once

#include "rdm/peer.hpp"

namespace xe::rdm {

// Starts a message, or an RMA write if there is a `target`. The caller has set the header's type,
// flags, tag and data. The payload of an inject must be in host memory.
Status start_send(Peer& peer, const OpContext& op_context, const wire::Header& header,
                  const std::optional<wire::Target>& target, Memory&& payload);

// Starts an RMA read or an atomic. It sends `body` in one packet, and the reply fills `result`.
Status start_fetch(Peer& peer, const OpContext& op_context, const wire::Header& header, Bytes body,
                   Memory&& result);

}  // namespace xe::rdm
