#include "opencl/instrument.hpp"

#include <algorithm>
#include <bit>

namespace xe::sim::opencl {
namespace {

using namespace spirv;
using Words = std::vector<Word>;

constexpr Word kInt64Capability = 11, kSubgroupDispatchCapability = 58,
               kFunctionPointersCapability = 5603;
constexpr Word kKernelModel = 6;
constexpr Word kAligned = 2;  // A bit of the memory operands.

// Instructions of the set OpenCL.std.
constexpr Word kStoreThroughLastOperand[] = {30, 31, 36, 45, 52, 58};  // fract to sincos.
constexpr Word kVloadn = 171, kVloadHalf = 173, kVloadHalfn = 174, kVloadaHalfn = 179,
               kVstoreaHalfnR = 181;

Words join(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class Instrumenter {
 public:
  Instrumenter(const Module& module, std::span<const Signature> kernels)
      : module_(module), kernels_(kernels), next_id_(module.bound()) {}

  std::string rewrite() {
    const auto& all = module_.instructions();
    const auto functions = std::ranges::find(all, kFunction, &Instruction::op);
    copy_declarations({all.begin(), functions});
    declare_hook();
    for (Instruction instruction : std::span(functions, all.end())) {
      follow_pointer(instruction);
      redirect(instruction);
      code_.push_back(std::move(instruction));
    }
    define_attach_kernel();
    declarations_.insert(declarations_.end(), code_.begin(), code_.end());
    return module_.serialize(declarations_, next_id_);
  }

 private:
  // A module's sections have a fixed order, so each addition goes beside the first of its kind.
  void copy_declarations(std::span<const Instruction> originals) {
    for (const Word capability :
         {kInt64Capability, kSubgroupDispatchCapability, kFunctionPointersCapability}) {
      declarations_.push_back({kCapability, {capability}});
    }
    std::vector<Instruction> modes;
    Op previous = kCapability;
    for (const Instruction& instruction : originals) {
      const auto& [op, operands] = instruction;
      if (previous == kCapability && op != kCapability) {
        declarations_.push_back({kExtension, words_of("SPV_INTEL_function_pointers")});
      }
      if (previous == kEntryPoint && op != kEntryPoint) {
        declarations_.insert(declarations_.end(), modes.begin(), modes.end());
      }
      previous = op;
      if (op == kExecutionMode &&
          (operands.at(1) == kSubgroupSizeMode || operands[1] == kVectorTypeHintMode)) {
        continue;
      }
      declarations_.push_back(instruction);
      if (op == kMemoryModel) {
        declarations_.push_back(
            {kEntryPoint, join({kKernelModel, attach_}, words_of(kAttachKernel))});
      } else if (op == kEntryPoint) {
        modes.push_back(width_mode(operands.at(1), kernels_[modes.size()].sub_group_size));
      } else {
        note_declaration(instruction);
      }
    }
  }

  // The runtime makes a sub-group by vectorizing, which multiplies its time to compile. A hint of
  // any type keeps it from vectorizing a kernel that cannot tell.
  Instruction width_mode(Id kernel, Word sub_group_size) const {
    constexpr Word kFourFloats = 4 << 16 | 5;
    if (!module_.sees_sub_groups(kernel))
      return {kExecutionMode, {kernel, kVectorTypeHintMode, kFourFloats}};
    return {kExecutionMode, {kernel, kSubgroupSizeMode, sub_group_size}};
  }

  void note_declaration(const Instruction& instruction) {
    const auto& [op, operands] = instruction;
    if (op == kExtInstImport && text_at(instruction, 1) == "OpenCL.std") library_ = operands[0];
    if (op == kTypeVoid) void_ = operands.at(0);
    if (op == kTypeInt && operands.at(1) == 64) u64_ = operands[0];
    if (op != kVariable) return;
    own_.insert(operands.at(1));
    if (is_device_pointer(operands[0]) && !module_.is_built_in(operands[1])) {
      variables_.push_back(operands[1]);
    }
  }

  void declare_hook() {
    if (void_ == 0) void_ = declare_type(kTypeVoid, {});
    if (u64_ == 0) u64_ = declare_type(kTypeInt, {64, 0});
    const Id function = declare_type(kTypeFunction, {u64_, u64_, u64_, u64_, u64_});
    hook_type_ = declare_type(kTypePointer, {kPrivateToFunction, function});
    const Id pointer = declare_type(kTypePointer, {kCrossWorkgroup, u64_});
    const Id zero = number(0);
    declarations_.push_back({kVariable, {pointer, hook_, kCrossWorkgroup, zero}});
  }

  void define_attach_kernel() {
    code_.push_back({kFunction, {void_, attach_, 0, declare_type(kTypeFunction, {void_, u64_})}});
    const Id hook = compute(kFunctionParameter, u64_, {});
    code_.push_back({kLabel, {next_id_++}});
    code_.push_back({kStore, {hook_, hook}});
    for (const Id variable : variables_) {
      call_hook(compute(kConvertPtrToU, u64_, {variable}), number(pointee(variable).size), 1,
                Access::declaration);
    }
    code_.push_back({kReturn, {}});
    code_.push_back({kFunctionEnd, {}});
  }

  // Finds the pointers that are known to lead to private or local memory, or to a module's
  // variable.
  void follow_pointer(const Instruction& instruction) {
    const auto& [op, operands] = instruction;
    const bool derives = (op >= kAccessChain && op <= kPtrAccessChain) ||
                         op == kInBoundsPtrAccessChain || op == kBitcast || op == kPtrCastToGeneric;
    if (!derives) return;
    const Id base = operands.at(2);
    if (own_.contains(base) ||
        (op == kPtrCastToGeneric && !is_device_pointer(module_.type_of(base)))) {
      own_.insert(operands[1]);
    }
  }

  void redirect(Instruction& instruction) {
    auto& [op, operands] = instruction;
    const auto alignment_at = [&words = operands](size_t mask) {
      return mask < words.size() && (words[mask] & kAligned) != 0 ? words.at(mask + 1) : 1;
    };
    if (op == kLoad) {
      redirect_object(operands.at(2), alignment_at(3));
    } else if (op == kStore) {
      redirect_object(operands.at(0), alignment_at(2));
    } else if (op == kAtomicStore || op == kAtomicFlagClear) {
      redirect_object(operands.at(0), pointee(operands.at(0)).alignment);
    } else if ((op >= kAtomicLoad && op <= kAtomicXor) || op == kAtomicFlagTestAndSet ||
               op == kAtomicFMin || op == kAtomicFMax || op == kAtomicFAdd) {
      redirect_object(operands.at(2), pointee(operands.at(2)).alignment);
    } else if (op == kCopyMemory) {
      for (const size_t side : {0, 1}) redirect_object(operands.at(side), 1);
    } else if (op == kCopyMemorySized) {
      for (const size_t side : {0, 1})
        redirect_bytes(operands.at(side), widened(operands.at(2)), 1);
    } else if (op == kGroupAsyncCopy) {
      redirect_group_copy(operands);
    } else if (op == kExtInst && operands.at(2) == library_) {
      redirect_library_call(operands);
    } else if (op == kSubgroupBlockRead || op == kSubgroupBlockWrite) {
      throw BuildFailure{"sub-group block reads and writes are not supported"};
    }
  }

  // The operands are the type, result, scope, target, source, count and stride.
  void redirect_group_copy(Words& operands) {
    const Type& element = pointee(operands.at(3));
    const Id steps = compute(kISub, u64_, {widened(operands.at(5)), number(1)});
    const Id last = compute(kIMul, u64_, {steps, widened(operands.at(6))});
    const Id count = compute(kIAdd, u64_, {last, number(1)});
    const Id size = compute(kIMul, u64_, {count, number(element.size)});
    for (const size_t side : {3, 4}) redirect_bytes(operands[side], size, element.alignment);
  }

  // The operands are the type, result, set and function, and then the function's own.
  void redirect_library_call(Words& operands) {
    const Word function = operands.at(3);
    if (std::ranges::count(kStoreThroughLastOperand, function) != 0) {
      return redirect_object(operands.back(), 1);
    }
    if (function < kVloadn || function > kVstoreaHalfnR) return;
    const bool loads = function == kVloadn || function == kVloadHalf || function == kVloadHalfn ||
                       function == kVloadaHalfn;
    Id& offset = operands.at(loads ? 4 : 5);
    Id& pointer = operands.at(loads ? 5 : 6);
    if (!needs_hook(pointer)) return;
    const size_t lanes = module_.type(loads ? operands[0] : module_.type_of(operands[4])).lanes;
    const size_t lane = pointee(pointer).size;
    const size_t step = lane * (function >= kVloadaHalfn ? std::bit_ceil(lanes) : lanes);
    const Id skipped = compute(kIMul, u64_, {widened(offset), number(step)});
    redirect_bytes(pointer, number(lanes * lane), lane, skipped);
    offset = number(0);
  }

  void redirect_object(Id& pointer, uint64_t alignment) {
    if (needs_hook(pointer)) redirect_bytes(pointer, number(pointee(pointer).size), alignment);
  }

  void redirect_bytes(Id& pointer, Id size, uint64_t alignment, Id skipped = 0) {
    if (!needs_hook(pointer)) return;
    const Id type = module_.type_of(pointer);
    const bool generic = module_.type(type).points_into == kGeneric;
    Id address = compute(kConvertPtrToU, u64_, {pointer});
    if (skipped != 0) address = compute(kIAdd, u64_, {address, skipped});
    address = call_hook(address, size, alignment, generic ? Access::generic : Access::global);
    pointer = compute(kConvertUToPtr, type, {address});
  }

  Id call_hook(Id address, Id size, uint64_t alignment, Access access) {
    const Id hook = compute(kConvertUToPtr, hook_type_, {compute(kLoad, u64_, {hook_})});
    return compute(kFunctionPointerCall, u64_,
                   {hook, address, size, number(alignment), number(static_cast<uint64_t>(access))});
  }

  bool is_device_pointer(Id type) const {
    const StorageClass space = module_.type(type).points_into.value_or(kCrossWorkgroup);
    return space != kInput && space != kWorkgroup && space != kPrivateToFunction;
  }

  bool needs_hook(Id pointer) const {
    return !own_.contains(pointer) && is_device_pointer(module_.type_of(pointer));
  }

  const Type& pointee(Id pointer) const {
    return module_.type(module_.type(module_.type_of(pointer)).element);
  }

  Id widened(Id value) {
    return module_.type_of(value) == u64_ ? value : compute(kUConvert, u64_, {value});
  }

  Id number(uint64_t value) {
    Id& id = numbers_[value];
    if (id == 0) {
      id = next_id_++;
      declarations_.push_back(
          {kConstant, {u64_, id, static_cast<Word>(value), static_cast<Word>(value >> 32)}});
    }
    return id;
  }

  Id declare_type(Op op, const Words& operands) {
    declarations_.push_back({op, join({next_id_}, operands)});
    return next_id_++;
  }

  Id compute(Op op, Id type, const Words& operands) {
    code_.push_back({op, join({type, next_id_}, operands)});
    return next_id_++;
  }

  const Module& module_;
  std::span<const Signature> kernels_;
  Id next_id_;
  const Id attach_ = next_id_++;
  const Id hook_ = next_id_++;  // The variable that holds the Hook.
  Id library_ = 0, void_ = 0, u64_ = 0, hook_type_ = 0;
  std::map<uint64_t, Id> numbers_;
  std::vector<Id> variables_;
  std::set<Id> own_;  // Pointers that need no hook, whatever their type.
  std::vector<Instruction> declarations_, code_;
};

}  // namespace

std::string instrument(const Module& module, std::span<const Signature> kernels) {
  return Instrumenter(module, kernels).rewrite();
}

}  // namespace xe::sim::opencl
