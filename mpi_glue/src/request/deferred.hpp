// Operations without a request, which a later call on the same window or file completes.
#pragma once

#include <atomic>

#include "request/call.hpp"

namespace xe::glue {

constexpr int kEveryRank = -1000;

inline constinit std::atomic<size_t> deferred_count = 0;
inline bool any_deferred() { return deferred_count.load(std::memory_order_relaxed) != 0; }

// Leaves the call's steps after, if it has any steps, to a call that covers `rank`.
void defer(Call& call, int rank);

// Makes this call conclude what has been deferred so far.
void conclude_deferred(Call& call, int rank);

}  // namespace xe::glue
