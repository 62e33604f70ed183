// A command streamer's registers, and the arithmetic of MI_MATH on them.
#pragma once

#include <array>
#include <span>

#include "memory/address_space.hpp"

namespace xe::intel {

class Registers {
 public:
  // By offset: the absolute and the engine-relative one name the same register.
  uint32_t& operator[](uint32_t offset);

  uint64_t general(uint32_t index);
  void set_general(uint32_t index, uint64_t value);

  bool predicate();
  // Tiles that share a launch run the same commands, and differ only in these two.
  uint32_t partition();
  uint64_t partition_offset();

  void calculate(std::span<const uint32_t> program, const AddressSpace& space);

 private:
  std::array<uint32_t, 1024> values_{};
};

}  // namespace xe::intel
