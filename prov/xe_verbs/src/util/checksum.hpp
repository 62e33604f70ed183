// The hash behind FI_XE_VERBS_CHECKSUM and node ids.
#pragma once

#include <cstdint>

#include "common/bytes.hpp"

namespace xe {

// Returns the 64-bit XXH3 hash of `bytes`. Peers compare it, so it is part of the wire format.
uint64_t checksum(Bytes bytes);

}  // namespace xe
