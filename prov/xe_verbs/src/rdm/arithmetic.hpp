// What libfabric's atomic operations compute.
#pragma once

#include <rdma/fi_domain.h>

#include <cstddef>

namespace xe::rdm {

// Zero if the operation is not defined for the datatype.
size_t element_size(unsigned datatype, unsigned operation);

inline bool compares(unsigned operation) { return operation >= FI_CSWAP && operation <= FI_MSWAP; }

// Updates `size` bytes of `target`. The pair is a defined one; nothing need be aligned.
void apply_atomic(unsigned datatype, unsigned operation, std::byte* target,
                  const std::byte* operands, const std::byte* comparands, size_t size);

}  // namespace xe::rdm
