// Starts the messages and atomics that cannot complete within the posting call; rma_op.hpp starts
// RMA. Both functions fail only with FI_EAGAIN, having done nothing, for an inject that cannot be
// sent now. Every other failure is reported as a completion.
#pragma once

#include "rdm/peer.hpp"

namespace xe::rdm {

// Starts a message. The caller has set the header's type, flags, tag and data. The payload of an
// inject must be in host memory.
Status start_send(Peer& peer, const OpContext& op_context, const wire::Header& header,
                  Memory&& payload);
// Starts an injected message, or queues a copy of it where start_send would fail with FI_EAGAIN.
Status queue_inject(Peer& peer, OpContext op_context, const wire::Header& header, Bytes payload);

// Starts an atomic. It sends `body` in one packet, and the reply fills `result`.
Status start_atomic(Peer& peer, const OpContext& op_context, const wire::Header& header, Bytes body,
                    Memory&& result);

}  // namespace xe::rdm
