// The settings under which MPI hands device pointers to xe_verbs.
#pragma once

namespace xe::glue {

// Sets those that the user has not. Call it before MPI reads them.
void prepare_settings();

// Whether MPI believes that every rank is on a node of its own.
bool nodes_hidden();

// Whether a device pointer may be passed to MPI.
bool devices_supported();

}  // namespace xe::glue
