// Builds commands from an application's pointers, checking each against the heap.
#pragma once

#include "run/engine.hpp"

namespace xe::sim {

Command copy_command(const Device& device, void* to, const void* from, size_t size);
// One side of a copy of a box. Its sizes and pitches are in bytes.
struct Box {
  const void* base;
  ze_copy_region_t region;
  uint32_t row_pitch, slice_pitch;
};

Command region_command(const Device& device, const Box& to, const Box& from);
Command fill_command(const Device& device, void* to, std::span<const std::byte> pattern,
                     size_t size);
// `launch` comes with the application's pointers among its arguments.
Command kernel_command(const Device& device, Launch launch,
                       ze_kernel_indirect_access_flags_t indirect);

}  // namespace xe::sim
