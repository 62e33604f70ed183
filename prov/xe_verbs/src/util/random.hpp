#pragma once

#include <cstdint>

namespace xe {

// Unguessable and never zero: for tokens, keys and socket names.
uint64_t random_id();

}  // namespace xe
