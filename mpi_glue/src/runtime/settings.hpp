// The settings under which MPI hands device pointers to xe_verbs.
#pragma once

#include <atomic>

#include "common/error.hpp"

namespace xe::glue {

// Sets those that the user has not. Call it before MPI reads them.
void prepare_settings();

// Whether MPI believes that every rank is on a node of its own.
bool nodes_hidden();

// Whether MPI refuses a collective whose send and receive buffers are the same.
bool aliasing_is_checked();

// Succeeds if MPI hands device pointers to xe_verbs; else names the setting that prevents it.
Status direct_path();

// Whether direct_path has succeeded, after which it always does.
inline constinit std::atomic<bool> path_confirmed = false;
inline bool direct_path_confirmed() { return path_confirmed.load(std::memory_order_relaxed); }

// Whether a device pointer may be passed to MPI.
bool devices_supported();

}  // namespace xe::glue
