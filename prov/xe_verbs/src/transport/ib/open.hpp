// The way into the verbs link.
#pragma once

#include <memory>

#include "transport/transport.hpp"
#include "util/wakeup_signal.hpp"

struct fid_nic;

namespace xe::ib {

// Opens the NICs for one endpoint and fills in `self.gid`, `lid` and `queue_pair`; the rest of
// `self` is already set. Fails with FI_ENODEV, saying why, where the machine has no usable NIC or
// the user asked for none; any other failure is one that the user must hear of. The wakeup rings
// whenever the async thread leaves work for poll().
Result<std::unique_ptr<transport::Transport>> open_link(wire::Address& self,
                                                        transport::Acceptor& acceptor,
                                                        WakeupSignal& wakeup);

// Describes the first NIC that open_link would take, for fi_info::nic; null without one. The core
// frees and copies it through its fi_ops.
fid_nic* describe_nic();

}  // namespace xe::ib
