// Counts device data that the glue takes through host memory.
#pragma once

#include "common/bytes.hpp"
#include "runtime/errors.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {

// With a `reason`, a fixed phrase, the bytes are staged, which throws under
// FI_XE_VERBS_STAGING=never. Without one they go that way only because they are few.
inline void count_through_host(size_t bytes, const char* reason) {
  if (reason == nullptr) return glue_ops().count_device_eager(bytes);
  require(checked(ops().admit_staging(bytes, reason)));
}

// What would fit an eager packet does not count as staged.
inline const char* reason_unless_small(size_t bytes, const char* reason) {
  return bytes > 8 * kKiB ? reason : nullptr;
}

}  // namespace xe::glue
