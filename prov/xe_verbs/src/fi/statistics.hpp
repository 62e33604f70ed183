// FI_XE_VERBS_STATS.
#pragma once

namespace xe::fi {

void note_endpoint_opened();
void note_endpoint_closed();

// Prints the counters if they are wanted and an endpoint has been opened since the last time. The
// close of the last endpoint does so; the provider's unloading does for a program that leaves one.
void print_statistics();

}  // namespace xe::fi
