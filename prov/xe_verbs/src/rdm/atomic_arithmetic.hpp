// The arithmetic of libfabric's atomic operations, on host memory.
#pragma once

#include <rdma/fi_domain.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace xe::rdm {

using ElementSizes = std::array<std::array<uint8_t, FI_MSWAP + 1>, FI_UINT128 + 1>;
[[gnu::visibility("hidden")]] extern const ElementSizes kElementSizes;

// Returns the size of one element, which is a power of two, or zero if the operation is not defined
// for the datatype.
inline size_t element_size(unsigned datatype, unsigned operation) {
  return datatype <= FI_UINT128 && operation <= FI_MSWAP ? kElementSizes[datatype][operation] : 0;
}

inline bool compares(unsigned operation) { return operation >= FI_CSWAP && operation <= FI_MSWAP; }

// Applies the operation to `size` bytes of `target`. It must be defined for the datatype. No
// pointer needs to be aligned.
void apply_atomic(unsigned datatype, unsigned operation, std::byte* target,
                  const std::byte* operands, const std::byte* comparands, size_t size);

}  // namespace xe::rdm
