// The entry point of the fallback transport, which reaches other nodes through another libfabric
// provider where there is no RDMA NIC. docs/design/fallback-transport.md describes its design.
#pragma once

#include <memory>

#include "transport/transport.hpp"
#include "util/wakeup_signal.hpp"

namespace xe::fallback {

// Opens the transport for one endpoint, and puts its name in `self`, the rest of which must already
// be set. It fails if FI_XE_VERBS_FALLBACK names no provider that can be opened.
Result<std::unique_ptr<transport::Transport>> open_transport(wire::Address& self,
                                                             transport::Acceptor& acceptor,
                                                             WakeupSignal& wakeup);

}  // namespace xe::fallback
