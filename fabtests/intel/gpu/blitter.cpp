#include "gpu/blitter.hpp"

#include <fmt/core.h>

#include "machine/common.hpp"
#include "memory/transfer.hpp"

namespace xe::intel {
namespace {

// Pitches, widths and heights are stored less one.
uint64_t pitch(const Instruction& command, size_t word) { return command.field(word, 0, 17) + 1; }

struct Extent {
  uint64_t row_bytes, rows;
};

// MEM_COPY and MEM_SET work on one run of bytes or on a matrix.
Extent extent_in_bytes(const Instruction& command) {
  const bool matrix = command.flag(0, 17);
  return {command.field(1, 0, 23) + 1, matrix ? command.field(2, 0, 17) + 1 : 1};
}

uint64_t pixel_size(const Instruction& command) {
  constexpr std::array<uint64_t, 8> kByColorDepth{1, 2, 4, 8, 12, 16};
  return kByColorDepth[command.field(0, 19, 21)];
}

// The XY commands work on pixels, up to a corner. The driver always starts at the origin.
Extent extent_in_pixels(const Instruction& command) {
  if (command.words[2] != 0) throw Hang{"the rig does not know blits that start off the origin"};
  return {command.field(3, 0, 15) * pixel_size(command), command.field(3, 16, 31)};
}

struct Surface {
  uint64_t address, pitch;

  uint64_t row(uint64_t index) const { return address + index * pitch; }
};

void copy_rows(const AddressSpace& space, Surface to, Surface from, Extent extent) {
  for (uint64_t y = 0; y < extent.rows; ++y) copy(space, to.row(y), from.row(y), extent.row_bytes);
}

void fill_rows(const AddressSpace& space, Surface to, std::span<const std::byte> pattern,
               Extent extent) {
  for (uint64_t y = 0; y < extent.rows; ++y) fill(space, to.row(y), pattern, extent.row_bytes);
}

}  // namespace

void blit(const Instruction& command, const AddressSpace& space) {
  const auto bytes = std::as_bytes(std::span(command.words));
  switch (command.opcode()) {
    case Opcode::mem_copy:
      return copy_rows(space, {command.quad(7), pitch(command, 4)},
                       {command.quad(5), pitch(command, 3)}, extent_in_bytes(command));
    case Opcode::xy_block_copy_blt:
      return copy_rows(space, {command.quad(4), pitch(command, 1)},
                       {command.quad(9), pitch(command, 8)}, extent_in_pixels(command));
    case Opcode::mem_set:  // The value is the top byte of word 6.
      return fill_rows(space, {command.quad(4), pitch(command, 3)},
                       bytes.subspan(7 * sizeof(uint32_t) - 1, 1), extent_in_bytes(command));
    case Opcode::xy_fast_color_blt:  // The colour starts at word 7.
      return fill_rows(space, {command.quad(4), pitch(command, 1)},
                       bytes.subspan(7 * sizeof(uint32_t), pixel_size(command)),
                       extent_in_pixels(command));
    default:
      throw Hang{fmt::format("the rig does not know the blit {:#010x}", command.words[0])};
  }
}

}  // namespace xe::intel
