// The arithmetic of libfabric's atomic operations, on host memory.
#pragma once

#include <rdma/fi_domain.h>

#include <cstddef>

namespace xe::rdm {

// Returns the size of one element, or zero if the operation is not defined for the datatype.
size_t element_size(unsigned datatype, unsigned operation);

inline bool compares(unsigned operation) { return operation >= FI_CSWAP && operation <= FI_MSWAP; }

// Applies the operation to `size` bytes of `target`. It must be defined for the datatype. No
// pointer needs to be aligned.
void apply_atomic(unsigned datatype, unsigned operation, std::byte* target,
                  const std::byte* operands, const std::byte* comparands, size_t size);

}  // namespace xe::rdm
