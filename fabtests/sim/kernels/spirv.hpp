// Reads a SPIR-V module: its instructions, the layout of its types, and its kernels' signatures.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "core/backing.hpp"

namespace xe::sim::spirv {

using Word = uint32_t;
using Id = Word;

// The numbers are those of the SPIR-V specification.
enum Op : Word {
  kSource = 3,
  kExtension = 10,
  kExtInstImport = 11,
  kExtInst = 12,
  kMemoryModel = 14,
  kEntryPoint = 15,
  kExecutionMode = 16,
  kCapability = 17,
  kTypeVoid = 19,
  kTypeBool = 20,
  kTypeInt = 21,
  kTypeFloat = 22,
  kTypeVector = 23,
  kTypeArray = 28,
  kTypeStruct = 30,
  kTypePointer = 32,
  kTypeFunction = 33,
  kTypeForwardPointer = 39,
  kConstant = 43,
  kSpecConstantTrue = 48,
  kSpecConstantFalse = 49,
  kSpecConstant = 50,
  kFunction = 54,
  kFunctionParameter = 55,
  kFunctionEnd = 56,
  kFunctionCall = 57,
  kVariable = 59,
  kLoad = 61,
  kStore = 62,
  kCopyMemory = 63,
  kCopyMemorySized = 64,
  kAccessChain = 65,
  kInBoundsAccessChain = 66,
  kPtrAccessChain = 67,
  kInBoundsPtrAccessChain = 70,
  kDecorate = 71,
  kUConvert = 113,
  kConvertPtrToU = 117,
  kConvertUToPtr = 120,
  kPtrCastToGeneric = 121,
  kBitcast = 124,
  kIAdd = 128,
  kISub = 130,
  kIMul = 132,
  kControlBarrier = 224,
  kAtomicLoad = 227,
  kAtomicStore = 228,
  kAtomicXor = 242,
  kLabel = 248,
  kReturn = 253,
  kGroupAsyncCopy = 259,
  kAtomicFlagTestAndSet = 318,
  kAtomicFlagClear = 319,
  kSubgroupShuffle = 5571,
  kSubgroupBlockRead = 5575,
  kSubgroupBlockWrite = 5576,
  kFunctionPointerCall = 5601,
  kAtomicFMin = 5614,
  kAtomicFMax = 5615,
  kAtomicFAdd = 6035,
};

enum StorageClass : Word {
  kUniformConstant = 0,
  kInput = 1,
  kWorkgroup = 4,
  kCrossWorkgroup = 5,
  kPrivateToFunction = 7,
  kGeneric = 8,
};

constexpr Word kVectorTypeHintMode = 30, kSubgroupSizeMode = 35;

struct Instruction {
  Op op;
  std::vector<Word> operands;
};

struct Type {
  size_t size = 0;  // Zero if it is opaque.
  size_t alignment = 1;
  size_t lanes = 1;
  Id element = 0;  // Of a pointer or a vector.
  std::optional<StorageClass> points_into{};
};

// The words that hold a string.
std::vector<Word> words_of(std::string_view text);
std::string text_at(const Instruction& instruction, size_t operand);

// Everything here throws BuildFailure, or std::out_of_range if the module is malformed.
class Module {
 public:
  explicit Module(std::span<const std::byte> bytes);

  const std::vector<Instruction>& instructions() const { return instructions_; }
  Id bound() const;
  bool is_opencl_c() const { return opencl_c_; }
  bool is_built_in(Id variable) const { return built_ins_.contains(variable); }
  const Type& type(Id id) const { return types_.at(id); }
  Id type_of(Id value) const { return values_.at(value); }
  // Whether a function, or one that it calls, may be able to tell the size of its sub-group.
  bool sees_sub_groups(Id function) const;
  // A kernel that requires no sub-group size has zero for it.
  std::vector<Signature> kernels() const;

  // Sets a specialization constant's default, from as many bytes as its type has.
  void specialize(Word constant, const void* value);
  // This module's header, followed by `instructions`.
  std::string serialize(const std::vector<Instruction>& instructions, Id bound) const;

 private:
  void note(const Instruction& instruction);
  void note_use_of_sub_groups(const Instruction& instruction);
  Type layout(const Instruction& declaration) const;
  Parameter parameter(Id type_id) const;

  std::array<Word, 5> header_{};
  std::vector<Instruction> instructions_;
  bool opencl_c_ = false;
  std::unordered_map<Id, Type> types_;
  std::unordered_map<Id, Id> values_;
  std::map<Id, Word> constants_, specialization_ids_, sub_group_sizes_;
  std::map<Id, std::vector<Id>> parameters_;  // Their types, by function or function type.
  std::set<Id> built_ins_, packed_;
  Id function_ = 0;  // The one that is being read.
  std::multimap<Id, Id> callees_;
  std::set<Id> of_sub_groups_;  // Built-in variables, and functions.
};

}  // namespace xe::sim::spirv
