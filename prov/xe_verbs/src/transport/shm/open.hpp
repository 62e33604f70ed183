// Opens the shared-memory transport, which serves peers on the same node. This is the only header
// of the folder that other layers include. docs/design/shm-transport.md explains the design.
#pragma once

#include <memory>

#include "transport/transport.hpp"
#include "util/wakeup_signal.hpp"

namespace xe::shm {

// Starts listening for peers at `self`. All three arguments must outlive the transport.
Result<std::unique_ptr<transport::Transport>> open_transport(const wire::Address& self,
                                                             transport::Acceptor& acceptor,
                                                             WakeupSignal& wakeup);

}  // namespace xe::shm
