#pragma once

#include <cstdint>

#include "common/bytes.hpp"

namespace xe {

// XXH3, 64 bits.
uint64_t checksum(Bytes bytes);

}  // namespace xe
