// The simulator's control table, for the rig.
#pragma once

#include "xe_sim.h"

extern "C" [[gnu::visibility("default")]] const xe_sim_control xe_sim_control_table;

namespace xe::intel {

// Makes this process, and not its forked children, honour XE_SIM_STATS.
void report_at_exit();

}  // namespace xe::intel
