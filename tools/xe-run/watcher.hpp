// A process that speaks for a rank once the rank has ended, however that came about. The libraries
// cannot, since they install no signal handler.
#pragma once

#include <functional>

#include "common/error.hpp"
#include "common/process_identity.hpp"

namespace xe::run {

// Has a new process call `report` when this one has ended or `is_due` returns true. It is no child
// of this one, has a session of its own, and keeps only standard error and the descriptor `kept`.
// Call this while there is one thread.
Result<ProcessIdentity> start_watcher(int kept, const std::function<bool()>& is_due,
                                      const std::function<void()>& report);

// Under FI_XE_VERBS_STATS, prints the provider's last counters if the rank ends without doing so.
Status watch_statistics();

}  // namespace xe::run
