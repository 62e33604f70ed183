// Copies and fills of the application's data, by whichever engine. They are counted as they run.
#pragma once

#include <span>

#include "memory/address_space.hpp"

namespace xe::intel {

void copy(const AddressSpace& space, uint64_t to, uint64_t from, uint64_t size);
void fill(const AddressSpace& space, uint64_t to, std::span<const std::byte> pattern,
          uint64_t size);

}  // namespace xe::intel
