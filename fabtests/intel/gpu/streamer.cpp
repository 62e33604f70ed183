#include "gpu/streamer.hpp"

#include <fmt/core.h>

#include "core/settings.hpp"
#include "gpu/activity.hpp"
#include "gpu/blitter.hpp"
#include "machine/common.hpp"

namespace xe::intel {
namespace {

// Called before each command that moves data.
void count_down_to_hang() {
  const std::lock_guard held(the<sim::DriverLock>());
  auto& left = sim::settings().commands_until_loss;
  if (!left) return;
  if (*left == 0) throw Hang{.cause = "XE_SIM_LOSE_DEVICE", .requested = true};
  --*left;
}

bool compare(uint32_t comparison, uint32_t found, uint32_t given) {
  enum Comparison { kGreater, kAtLeast, kLess, kAtMost, kEqual, kNotEqual };
  switch (comparison) {
    case kGreater:
      return found > given;
    case kAtLeast:
      return found >= given;
    case kLess:
      return found < given;
    case kAtMost:
      return found <= given;
    case kEqual:
      return found == given;
    case kNotEqual:
      return found != given;
    default:
      throw Hang{fmt::format("the rig does not know the semaphore comparison {}", comparison)};
  }
}

// Returns the old value.
template <class Word>
uint64_t apply_atomic(uint32_t operation, std::byte* bytes, Word operand) {
  enum Operation { kMove = 4, kIncrement = 5, kDecrement = 6, kAdd = 7 };
  const std::atomic_ref word(*reinterpret_cast<Word*>(bytes));
  switch (operation) {
    case kMove:
      return word.exchange(operand);
    case kIncrement:
      return word++;
    case kDecrement:
      return word--;
    case kAdd:
      return word.fetch_add(operand);
    default:
      throw Hang{fmt::format("the rig does not know the atomic operation {}", operation)};
  }
}

}  // namespace

void Streamer::run(uint64_t batch) {
  next_ = batch;
  for (Instruction command{}; !stopped_;) {
    command.words[0] = space_.load<uint32_t>(next_);
    const uint64_t size = command.length() * sizeof(uint32_t);
    space_.read(command.words.data(), next_, size);
    next_ += size;
    if (skipping_ && command.opcode() != Opcode::mi_set_predicate) continue;
    if (command.opcode() == Opcode::mi_batch_buffer_end && returns_.empty()) return;
    execute(command);
  }
}

void Streamer::execute(const Instruction& command) {
  const auto& words = command.words;
  switch (command.opcode()) {
    case Opcode::mi_noop:
    case Opcode::mi_user_interrupt:
    case Opcode::mi_arb_check:
    case Opcode::mi_arb_on_off:
    case Opcode::mi_mem_fence:
      return;
    case Opcode::mi_set_predicate:
      return set_predicate(command);
    case Opcode::mi_batch_buffer_start:
      return start_batch(command);
    case Opcode::mi_batch_buffer_end:
      next_ = returns_.back();
      return returns_.pop_back();
    case Opcode::mi_math:
      return registers_.calculate(std::span(words).subspan(1, command.length() - 1), space_);
    case Opcode::mi_semaphore_wait:
      return wait_for_semaphore(command);
    case Opcode::mi_store_data_imm:
      return store_immediate(command);
    case Opcode::mi_load_register_imm:
      for (size_t i = 1; i + 1 < command.length(); i += 2) registers_[words[i]] = words[i + 1];
      return;
    case Opcode::mi_load_register_mem:
      registers_[words[1]] = space_.load<uint32_t>(command.address(2));
      return;
    case Opcode::mi_load_register_reg:
      registers_[words[2]] = registers_[words[1]];
      return;
    case Opcode::mi_store_register_mem:
      return store_register(command);
    case Opcode::mi_copy_mem_mem:
      return space_.store(command.address(1), space_.load<uint32_t>(command.address(3)));
    case Opcode::mi_atomic:
      return update_atomically(command);
    case Opcode::mi_flush_dw:
      return post_sync(command.field(0, 14, 15), command.address(1, 8), command.quad(3));
    case Opcode::pipe_control:
      return post_sync(command.field(1, 14, 15),
                       command.address(2) + offset_if(command.flag(0, 14)), command.quad(4));
    case Opcode::state_base_address:
      return set_heaps(command);
    case Opcode::compute_walker:
      count_down_to_hang();
      return walk(command, heaps_, registers_, space_);
    default:
      break;
  }
  if (command.type() == Instruction::Type::blitter) {
    count_down_to_hang();
    return blit(command, space_);
  }
  // The pipeline's other commands set state that moves no data.
  if (command.type() != Instruction::Type::pipeline) {
    throw Hang{fmt::format("the rig does not know the command {:#010x}", words[0])};
  }
}

void Streamer::set_predicate(const Instruction& command) {
  enum Skip { kIfClear = 1, kIfSet = 2, kAlways = 15 };
  const uint32_t skip = command.field(0, 0, 3);
  skipping_ = skip == kAlways || skip == (registers_.predicate() ? kIfSet : kIfClear);
}

void Streamer::start_batch(const Instruction& command) {
  const bool predicated = command.flag(0, 15);
  const bool indirect = command.flag(0, 18);
  const bool second_level = command.flag(0, 22);
  if (predicated && !registers_.predicate()) return;
  if (second_level) returns_.push_back(next_);
  next_ = indirect ? registers_.general(0) : command.address(1);
}

void Streamer::wait_for_semaphore(const Instruction& command) {
  const bool polls_register = command.flag(0, 16);
  const bool indirect = command.flag(0, 17);
  const uint64_t address = command.address(2) + offset_if(command.flag(0, 18));
  const uint32_t given = indirect ? registers_.general(0) : command.words[1];
  stall_until([&] {
    if (stopped_) return true;
    const uint32_t found =
        polls_register ? registers_[command.words[2]] : space_.load<uint32_t>(address);
    return compare(command.field(0, 12, 14), found, given);
  });
}

void Streamer::store_immediate(const Instruction& command) {
  const uint64_t address = command.address(1) + offset_if(command.flag(0, 11));
  const bool two_words = command.flag(0, 21);
  if (two_words) return space_.store(address, command.quad(3));
  space_.store(address, command.words[3]);
}

void Streamer::store_register(const Instruction& command) {
  const bool predicated = command.flag(0, 21);
  if (predicated && !registers_.predicate()) return;
  space_.store(command.address(2) + offset_if(command.flag(0, 16)), registers_[command.words[1]]);
}

void Streamer::update_atomically(const Instruction& command) {
  constexpr uint32_t kResultRegister = 4;
  const Binding target = space_.at(command.address(1) + offset_if(command.flag(1, 0)));
  const uint32_t operation = command.field(0, 8, 12);
  const bool two_words = command.flag(0, 13);
  const bool returns_data = command.flag(0, 16);
  // The words of the first operand alternate with those of the second.
  const uint64_t operand = command.words[3] | uint64_t{command.words[5]} << 32;
  const uint64_t old = two_words ? apply_atomic<uint64_t>(operation, target.bytes, operand)
                                 : apply_atomic<uint32_t>(operation, target.bytes, operand);
  if (returns_data) registers_.set_general(kResultRegister, old);
}

void Streamer::post_sync(uint32_t operation, uint64_t address, uint64_t value) {
  enum Operation { kNone, kWriteImmediate };
  if (operation != kNone) space_.store(address, operation == kWriteImmediate ? value : timestamp());
}

// The low bit of each address says whether it is to change.
void Streamer::set_heaps(const Instruction& command) {
  if (command.flag(1, 0)) heaps_.general_state = command.address(1, kPage);
  if (command.flag(10, 0)) heaps_.instructions = command.address(10, kPage);
}

}  // namespace xe::intel
