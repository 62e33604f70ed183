// Compiles xxHash in, so that the provider does not depend on its library at run time.
#include "util/checksum.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace xe {

uint64_t checksum(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace xe
