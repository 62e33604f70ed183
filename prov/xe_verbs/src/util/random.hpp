// Random identifiers.
#pragma once

#include <cstdint>

namespace xe {

// Returns an unguessable number that is never zero, for tokens, keys and socket names. Throws
// std::system_error if the kernel provides no randomness.
uint64_t random_id();

}  // namespace xe
