// One command of a batch buffer. The names are those of Intel's programmer's reference manuals.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace xe::intel {

// The top bits of the first word. How many depends on the command's type, which they include.
enum class Opcode : uint32_t {
  mi_noop = 0x00,
  mi_set_predicate = 0x01,
  mi_user_interrupt = 0x02,
  mi_arb_check = 0x05,
  mi_arb_on_off = 0x08,
  mi_mem_fence = 0x09,
  mi_batch_buffer_end = 0x0a,
  mi_math = 0x1a,
  mi_semaphore_wait = 0x1c,
  mi_store_data_imm = 0x20,
  mi_load_register_imm = 0x22,
  mi_store_register_mem = 0x24,
  mi_flush_dw = 0x26,
  mi_load_register_mem = 0x29,
  mi_load_register_reg = 0x2a,
  mi_copy_mem_mem = 0x2e,
  mi_atomic = 0x2f,
  mi_batch_buffer_start = 0x31,
  xy_block_copy_blt = 0x141,
  xy_fast_color_blt = 0x144,
  mem_copy = 0x15a,
  mem_set = 0x15b,
  state_base_address = 0x6101,
  compute_walker = 0x7208,
  pipe_control = 0x7a00,
};

struct Instruction {
  enum class Type : uint32_t { streamer = 0, blitter = 2, pipeline = 3 };

  // Bits `low` to `high` of a word, both included.
  uint32_t field(size_t word, unsigned low, unsigned high) const {
    return words[word] >> low & ((2ULL << (high - low)) - 1);
  }
  bool flag(size_t word, unsigned bit) const { return field(word, bit, bit) != 0; }
  uint64_t quad(size_t word) const { return words[word] | uint64_t{words[word + 1]} << 32; }
  // Two words whose bits below `alignment` mean something else.
  uint64_t address(size_t word, uint64_t alignment = 4) const {
    return quad(word) & ~(alignment - 1);
  }

  // These three need only the first word.
  Type type() const { return static_cast<Type>(field(0, 29, 31)); }
  Opcode opcode() const {
    const unsigned low = type() == Type::streamer ? 23 : type() == Type::blitter ? 22 : 16;
    return static_cast<Opcode>(field(0, low, 31));
  }
  uint32_t length() const {
    constexpr uint32_t kFirstWithLength = 0x10;
    constexpr uint32_t kSingleWordPipeline = 1;
    if (type() == Type::streamer && field(0, 23, 28) < kFirstWithLength) return 1;
    if (type() == Type::pipeline && field(0, 27, 28) == kSingleWordPipeline) return 1;
    return 2 + field(0, 0, opcode() == Opcode::mi_flush_dw ? 5 : 7);
  }

  std::array<uint32_t, 2 + 255> words;
};

}  // namespace xe::intel
