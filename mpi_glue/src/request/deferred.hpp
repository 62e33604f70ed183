// Split collective file operations. They have no request, and a later call on the file ends them.
#pragma once

#include <atomic>

#include "request/call.hpp"

namespace xe::glue {

inline constinit std::atomic<size_t> deferred_count = 0;
inline bool any_deferred() { return deferred_count.load(std::memory_order_relaxed) != 0; }

// Leaves the call's steps after, if it has any steps, to conclude_deferred on the same file.
void defer(Call& call);
void conclude_deferred(Call& call);

}  // namespace xe::glue
