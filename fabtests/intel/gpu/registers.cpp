#include "gpu/registers.hpp"

#include <fmt/core.h>

#include "machine/common.hpp"

namespace xe::intel {
namespace {

enum Offset : uint32_t {
  kPartitionId = 0x21c,
  kGlobalTimestamp = 0x358,
  kContextTimestamp = 0x3a8,
  kPartitionStride = 0x3b4,
  kPredicateResult2 = 0x3bc,
  kFirstGeneral = 0x600,
  kWithinEngine = 0xffc,
};

enum AluOpcode : uint32_t {
  kNoop = 0x000,
  kFenceRead = 0x001,
  kFenceWrite = 0x002,
  kLoad = 0x080,
  kLoadZero = 0x081,
  kLoadIndirect = 0x082,
  kAdd = 0x100,
  kSubtract = 0x101,
  kAnd = 0x102,
  kOr = 0x103,
  kXor = 0x104,
  kShiftLeft = 0x105,
  kShiftRight = 0x106,
  kStore = 0x180,
  kStoreIndirect = 0x181,
  kLoadInverted = 0x480,
  kLoadOnes = 0x481,
  kStoreInverted = 0x580,
};

// Lower numbers name the general registers.
enum AluOperand : uint32_t {
  kSourceA = 0x20,
  kSourceB = 0x21,
  kAccumulator = 0x31,
  kZeroFlag = 0x32,
  kCarryFlag = 0x33,
};

class Alu {
 public:
  Alu(Registers& registers, const AddressSpace& space) : registers_(registers), space_(space) {}

  void step(uint32_t word) {
    constexpr uint32_t kOperandMask = 0x3ff;
    const uint32_t target = word >> 10 & kOperandMask;
    const uint32_t source = word & kOperandMask;
    switch (word >> 20) {
      case kNoop:
      case kFenceRead:
      case kFenceWrite:
        return;
      case kLoad:
      case kStore:
        return set(target, get(source));
      case kLoadInverted:
      case kStoreInverted:
        return set(target, ~get(source));
      case kLoadZero:
        return set(target, 0);
      case kLoadOnes:
        return set(target, UINT64_MAX);
      case kLoadIndirect:
        return set(target, space_.load<uint64_t>(accumulator_));
      case kStoreIndirect:
        return space_.store(accumulator_, get(source));
      case kAdd:
        return accumulate(a_ + b_, a_ + b_ < a_);
      case kSubtract:
        return accumulate(a_ - b_, a_ < b_);
      case kAnd:
        return accumulate(a_ & b_);
      case kOr:
        return accumulate(a_ | b_);
      case kXor:
        return accumulate(a_ ^ b_);
      case kShiftLeft:
        return accumulate(a_ << b_ % 64);
      case kShiftRight:
        return accumulate(a_ >> b_ % 64);
      default:
        throw Hang{fmt::format("the rig does not know the ALU instruction {:#010x}", word)};
    }
  }

 private:
  // A flag that is set reads as all ones.
  uint64_t get(uint32_t operand) {
    if (operand == kAccumulator) return accumulator_;
    if (operand == kZeroFlag) return accumulator_ == 0 ? UINT64_MAX : 0;
    if (operand == kCarryFlag) return carry_ ? UINT64_MAX : 0;
    return registers_.general(operand);
  }

  void set(uint32_t operand, uint64_t value) {
    if (operand == kSourceA) {
      a_ = value;
    } else if (operand == kSourceB) {
      b_ = value;
    } else {
      registers_.set_general(operand, value);
    }
  }

  void accumulate(uint64_t value, bool carry = false) {
    accumulator_ = value;
    carry_ = carry;
  }

  Registers& registers_;
  const AddressSpace& space_;
  uint64_t a_ = 0, b_ = 0, accumulator_ = 0;
  bool carry_ = false;
};

}  // namespace

uint32_t& Registers::operator[](uint32_t offset) {
  offset &= kWithinEngine;
  uint32_t& value = values_[offset / sizeof(uint32_t)];
  if (offset == kGlobalTimestamp || offset == kContextTimestamp) value = timestamp();
  return value;
}

uint64_t Registers::general(uint32_t index) {
  const uint32_t low = kFirstGeneral + index * sizeof(uint64_t);
  return (*this)[low] | uint64_t{(*this)[low + sizeof(uint32_t)]} << 32;
}

void Registers::set_general(uint32_t index, uint64_t value) {
  const uint32_t low = kFirstGeneral + index * sizeof(uint64_t);
  (*this)[low] = value;
  (*this)[low + sizeof(uint32_t)] = value >> 32;
}

bool Registers::predicate() { return ((*this)[kPredicateResult2] & 1) != 0; }

uint32_t Registers::partition() { return (*this)[kPartitionId]; }

uint64_t Registers::partition_offset() { return uint64_t{partition()} * (*this)[kPartitionStride]; }

void Registers::calculate(std::span<const uint32_t> program, const AddressSpace& space) {
  Alu alu(*this, space);
  for (const uint32_t word : program) alu.step(word);
}

}  // namespace xe::intel
