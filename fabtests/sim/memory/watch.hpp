// Watches CPU mappings of device memory. Safe without the driver's lock.
#pragma once

#include <cstddef>

namespace xe::sim {

void watch_mapping(void* at, size_t size);
// Counts what was touched in the range, which is about to be unmapped.
void forget_mappings(void* at, size_t size);
// Adds the pages touched since the last time to `mapped_bytes`.
void count_touched_pages();

bool is_preloaded();

}  // namespace xe::sim
