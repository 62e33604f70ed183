// The way into the node-local link.
#pragma once

#include <memory>

#include "transport/transport.hpp"
#include "util/wakeup_signal.hpp"

namespace xe::shm {

// `self` must outlive the link.
Result<std::unique_ptr<transport::Transport>> open_link(const wire::Address& self,
                                                        transport::Acceptor& acceptor,
                                                        WakeupSignal& wakeup);

}  // namespace xe::shm
