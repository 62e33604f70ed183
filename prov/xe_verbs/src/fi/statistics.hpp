// Prints the process's counters for FI_XE_VERBS_STATS.
#pragma once

namespace xe::fi {

void note_endpoint_opened();
void note_endpoint_closed();

// Prints the counters if they are wanted and an endpoint has been opened since they were last
// printed. It runs when the last endpoint closes, and when the provider is unloaded in case one was
// left open.
void print_statistics();

}  // namespace xe::fi
