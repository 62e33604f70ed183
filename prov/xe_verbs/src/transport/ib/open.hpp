// The entry points of the verbs transport, which runs over InfiniBand or RoCE.
// docs/design/verbs-transport.md describes its design.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "transport/transport.hpp"
#include "util/wakeup_signal.hpp"

struct fid_nic;

namespace xe::ib {

// Opens the transport for one endpoint, and fills in the GID, LID and UD QP number of `self`. The
// rest of `self` must already be set. `wakeup` is notified whenever the async thread leaves work
// for poll(). If `nic` names one, it uses that NIC alone.
//
// Fails with FI_ENODEV, and the reason, if the machine has no usable NIC or the user asked for
// none. The caller must report any other failure to the user.
Result<std::unique_ptr<transport::Transport>> open_transport(wire::Address& self,
                                                             transport::Acceptor& acceptor,
                                                             WakeupSignal& wakeup,
                                                             const std::string& nic = {});

// Describes the first NIC that open_transport would use, for fi_info::nic. Returns null if there is
// none. libfabric copies and frees the result through its fi_ops.
fid_nic* describe_nic(const std::string& nic = {});

// Returns the names that `nic` may have: the usable NICs that the settings allow. Unless
// `of_any_fabric`, they are only those that can reach a peer which took the default.
std::vector<std::string> usable_nics(bool of_any_fabric);

}  // namespace xe::ib
