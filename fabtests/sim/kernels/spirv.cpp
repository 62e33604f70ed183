#include "kernels/spirv.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/state.hpp"

namespace xe::sim::spirv {
namespace {

constexpr Word kMagic = 0x07230203;
constexpr size_t kBoundInHeader = 3;
constexpr Word kOpenClC = 3;
constexpr Word kFirstOfSubGroups = 36;                    // Among the built-in variables.
constexpr Word kSpecId = 1, kPacked = 10, kBuiltIn = 11;  // Decorations.

}  // namespace

std::vector<Word> words_of(std::string_view text) {
  std::vector<Word> words(text.size() / sizeof(Word) + 1);
  text.copy(reinterpret_cast<char*>(words.data()), text.size());
  return words;
}

std::string text_at(const Instruction& instruction, size_t operand) {
  const auto* const first = reinterpret_cast<const char*>(&instruction.operands.at(operand));
  return {first, strnlen(first, (instruction.operands.size() - operand) * sizeof(Word))};
}

Module::Module(std::span<const std::byte> bytes) {
  std::vector<Word> words(bytes.size() / sizeof(Word));
  if (words.size() > header_.size()) {
    std::memcpy(words.data(), bytes.data(), words.size() * sizeof(Word));
    std::copy_n(words.begin(), header_.size(), header_.begin());
  }
  if (header_[0] != kMagic) throw BuildFailure{"the module is not SPIR-V"};
  for (auto rest = std::span(words).subspan(header_.size()); !rest.empty();) {
    const size_t length = rest[0] >> 16;
    if (length == 0 || length > rest.size()) throw BuildFailure{"the module is cut short"};
    const auto operands = rest.subspan(1, length - 1);
    instructions_.push_back({Op{rest[0] & 0xffff}, {operands.begin(), operands.end()}});
    note(instructions_.back());
    note_use_of_sub_groups(instructions_.back());
    rest = rest.subspan(length);
  }
}

Id Module::bound() const { return header_[kBoundInHeader]; }

void Module::note(const Instruction& instruction) {
  const auto& [op, operands] = instruction;
  if (op == kSource) {
    opencl_c_ = operands.at(0) == kOpenClC;
  } else if (op == kExecutionMode) {
    if (operands.at(1) == kSubgroupSizeMode) sub_group_sizes_[operands[0]] = operands.at(2);
  } else if (op == kDecorate) {
    if (operands.at(1) == kSpecId) specialization_ids_[operands[0]] = operands.at(2);
    if (operands[1] == kPacked) packed_.insert(operands[0]);
    if (operands[1] == kBuiltIn) built_ins_.insert(operands[0]);
    if (operands[1] == kBuiltIn && operands.at(2) >= kFirstOfSubGroups)
      of_sub_groups_.insert(operands[0]);
  } else if (op >= kTypeVoid && op <= kTypeForwardPointer) {
    types_[operands.at(0)] = layout(instruction);
    if (op == kTypeFunction && operands.size() > 1) {
      parameters_[operands[0]].assign(operands.begin() + 2, operands.end());
    }
  } else if (operands.size() > 1 && types_.contains(operands[0])) {
    // Once the types are declared, only an instruction with a result starts with one.
    values_[operands[1]] = operands[0];
    if (op == kConstant || op == kSpecConstant) constants_[operands[1]] = operands.at(2);
    if (op == kFunction) parameters_[operands[1]] = parameters_.at(operands.at(3));
  }
}

// A number that only looks like a variable's id, or like the scope, errs on the safe side.
void Module::note_use_of_sub_groups(const Instruction& instruction) {
  constexpr Word kSubGroupScope = 3;
  const auto& [op, operands] = instruction;
  if (op == kFunction) function_ = operands.at(1);
  if (function_ == 0) return;
  if (op == kFunctionCall) callees_.emplace(function_, operands.at(2));
  const auto is_scope = [this](Id id) {
    return constants_.contains(id) && constants_.at(id) == kSubGroupScope;
  };
  const bool may_have_scope = op == kControlBarrier || op >= kGroupAsyncCopy;
  const bool sees = (op >= kSubgroupShuffle && op <= kSubgroupBlockWrite) ||
                    std::ranges::any_of(operands, [&](Id id) {
                      return (built_ins_.contains(id) && of_sub_groups_.contains(id)) ||
                             (may_have_scope && is_scope(id));
                    });
  if (sees) of_sub_groups_.insert(function_);
}

bool Module::sees_sub_groups(Id function) const {
  std::set<Id> seen{function};
  for (std::vector<Id> pending{function}; !pending.empty();) {
    const Id next = pending.back();
    pending.pop_back();
    if (of_sub_groups_.contains(next)) return true;
    for (auto [call, end] = callees_.equal_range(next); call != end; ++call) {
      if (seen.insert(call->second).second) pending.push_back(call->second);
    }
  }
  return false;
}

// The rules are those of OpenCL C.
Type Module::layout(const Instruction& declaration) const {
  const auto& operands = declaration.operands;
  switch (declaration.op) {
    case kTypeBool:
      return {1};
    case kTypeInt:
    case kTypeFloat: {
      const size_t size = std::bit_ceil((operands.at(1) + 7) / 8);
      return {size, size};
    }
    case kTypeVector: {
      const size_t size = type(operands.at(1)).size * std::bit_ceil(operands.at(2));
      return {size, std::max<size_t>(size, 1), operands[2], operands[1]};
    }
    case kTypeArray: {
      const Type& element = type(operands.at(1));
      return {element.size * constants_.at(operands.at(2)), element.alignment};
    }
    case kTypeStruct: {
      Type whole;
      for (const Id id : std::span(operands).subspan(1)) {
        if (!types_.contains(id)) return {};  // An extension declares it.
        const size_t alignment = packed_.contains(operands[0]) ? 1 : type(id).alignment;
        whole.size = round_up(whole.size, alignment) + type(id).size;
        whole.alignment = std::max(whole.alignment, alignment);
      }
      whole.size = round_up(whole.size, whole.alignment);
      return whole;
    }
    case kTypePointer:
      return {sizeof(void*), sizeof(void*), 1, operands.at(2), StorageClass{operands[1]}};
    case kTypeForwardPointer:
      return {sizeof(void*), sizeof(void*)};
    default:
      return {};
  }
}

// A structure is passed by value, through a pointer to private memory.
Parameter Module::parameter(Id type_id) const {
  const Type& given = type(type_id);
  if (given.points_into == kWorkgroup) return {Parameter::Kind::local, 0};
  if (given.points_into == kPrivateToFunction) {
    return {Parameter::Kind::value, type(given.element).size};
  }
  if (given.size == 0) throw BuildFailure{"images and samplers are not supported"};
  return {given.points_into ? Parameter::Kind::pointer : Parameter::Kind::value, given.size};
}

std::vector<Signature> Module::kernels() const {
  std::vector<Signature> all;
  for (const Instruction& instruction : instructions_) {
    if (instruction.op != kEntryPoint) continue;
    const Id function = instruction.operands.at(1);
    Signature& kernel = all.emplace_back(Signature{text_at(instruction, 2), {}});
    for (const Id id : parameters_.at(function)) kernel.parameters.push_back(parameter(id));
    if (sub_group_sizes_.contains(function)) kernel.sub_group_size = sub_group_sizes_.at(function);
  }
  return all;
}

void Module::specialize(Word constant, const void* value) {
  for (auto& [op, operands] : instructions_) {
    if (op < kSpecConstantTrue || op > kSpecConstant) continue;
    const auto found = specialization_ids_.find(operands.at(1));
    if (found == specialization_ids_.end() || found->second != constant) continue;
    if (op != kSpecConstant) {
      op = *static_cast<const uint8_t*>(value) != 0 ? kSpecConstantTrue : kSpecConstantFalse;
      continue;
    }
    const size_t room = (operands.size() - 2) * sizeof(Word);
    std::memcpy(&operands.at(2), value, std::min(type(operands[0]).size, room));
  }
}

std::string Module::serialize(const std::vector<Instruction>& instructions, Id bound) const {
  std::vector<Word> words(header_.begin(), header_.end());
  words[kBoundInHeader] = bound;
  for (const auto& [op, operands] : instructions) {
    words.push_back((operands.size() + 1) << 16 | op);
    words.insert(words.end(), operands.begin(), operands.end());
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word)};
}

}  // namespace xe::sim::spirv
