// The GPUs that the fake kernel presents, as the environment chooses them.
#pragma once

#include <cstdint>
#include <string_view>

namespace xe::intel {

enum class KernelDriver { xe, i915 };

struct Model {
  std::string_view name;
  KernelDriver driver;
  uint16_t device_id;
  uint16_t revision;
  // Xe2 has a graphics IP version, compression chosen by PAT index, and 64-bit timestamps.
  bool xe2;
  bool renders;
  unsigned address_bits;
  unsigned register_bytes;
  unsigned default_cards, most_tiles;
  // Of one tile.
  unsigned copy_engines, slices, subslices;
  uint64_t memory;
};

struct Machine {
  Model model;
  unsigned cards = 0;  // None if a setting was refused.
  unsigned tiles = 0;
  uint64_t bar = 0;  // How much of a tile's memory the CPU can reach.

  const char* driver_name() const { return model.driver == KernelDriver::xe ? "xe" : "i915"; }
};

// Reads the environment on first use, and names each bad setting on standard error.
const Machine& machine();

}  // namespace xe::intel
