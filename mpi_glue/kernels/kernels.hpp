// The embedded SPIR-V kernels: packing, unpacking and elementwise reduction on a device.
//
// Each call starts work and returns it, for the process operations' `test`; null if there is
// nothing to do. Every pointer must be one that `device` can reach: its own or imported memory, or
// host or shared USM. Plain host memory is not.
#pragma once

#include <rdma/fi_ext_xe_verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "common/error.hpp"

namespace xe::glue::kernels {

using Ops = fi_xe_verbs_process_ops;
using Device = fi_xe_verbs_device;
using Work = fi_xe_verbs_work;

// ---- Packing ----

// A contiguous piece of one element. The offset is from the element's address, and may be negative.
struct Run {
  int64_t offset;
  uint64_t length;
};

// A flattened datatype, with its tables on the devices that have used it. Any thread may use it. It
// must outlive the work started from it.
class Layout {
 public:
  // `runs` are in packing order; `extent` is the distance from one element to the next.
  Layout(const Ops& ops, std::span<const Run> runs, int64_t extent);
  // The same for `count` runs like `first`, each `stride` after the one before.
  Layout(const Ops& ops, Run first, uint64_t count, int64_t stride, int64_t extent);
  ~Layout();

  // `packed` holds `count` elements with no gaps.
  Result<Work*> pack(Device* device, const void* elements, uint64_t count, void* packed) const;
  // Takes the first `bytes` of the packed form, which may end inside an element.
  Result<Work*> unpack(Device* device, const void* packed, uint64_t bytes, void* elements) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// ---- Reducing ----

// clang-format off
enum class Operation : uint8_t {
  sum, prod, min, max, land, lor, lxor, band, bor, bxor,
  // Equal values give the lower index. If a value is a NaN, the right operand is the result.
  minloc, maxloc,
  // A complex product by the usual formula alone, whereas `prod` recovers infinities as C does.
  limited_range_prod,
};

enum class Type : uint8_t {
  i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64,
  complex_f32, complex_f64,
  // A value and then its index, with no padding.
  i16_i32, i32_i32, i64_i32, i64_i64, f32_i32, f32_f32, f64_i32, f64_f64,
};
// clang-format on

struct Reduction {
  Operation operation;
  Type type;
  // What logical operations write for true, extended by its sign. Zero alone is read as false.
  int8_t truth = 1;
};

constexpr size_t size_of(Type type) {
  constexpr uint8_t kSizes[] = {1, 1, 2,  2, 4, 4,  8,  8, 2, 2,  4,
                                8, 8, 16, 6, 8, 12, 16, 8, 8, 12, 16};
  return kSizes[static_cast<size_t>(type)];
}

// It is the size of the type's smallest field, and so divides size_of(type).
constexpr size_t alignment_of(Type type) {
  constexpr uint8_t kAlignments[] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4,
                                     8, 4, 8, 2, 4, 4, 8, 4, 4, 4, 8};
  return kAlignments[static_cast<size_t>(type)];
}

constexpr bool is_complex(Type type) {
  return type == Type::complex_f32 || type == Type::complex_f64;
}

constexpr Type part_of(Type complex) {
  return complex == Type::complex_f32 ? Type::f32 : Type::f64;
}

constexpr bool is_defined(Reduction reduction) {
  using enum Operation;
  const Operation operation = reduction.operation;
  if (reduction.type <= Type::u64) return operation <= bxor;
  if (reduction.type <= Type::f64) return operation <= max;
  if (is_complex(reduction.type)) return operation <= prod || operation == limited_range_prod;
  return operation == minloc || operation == maxloc;
}

constexpr bool needs_fp64(Type type) {
  return type == Type::f64 || type == Type::complex_f64 || type == Type::f64_i32 ||
         type == Type::f64_f64;
}

constexpr size_t kMaxInputs = 16;

inline bool is_aligned(const void* address, Type type) {
  return (reinterpret_cast<uintptr_t>(address) & (alignment_of(type) - 1)) == 0;
}

// Each result[i] = inputs[0][i] op inputs[1][i] op ..., from the left, for 1 to kMaxInputs inputs
// and results. A result may be one of the inputs. Pointers are aligned to the type. fp16 and
// bfloat16 accumulate in fp32 and round once, to nearest even. Fails with FI_EOPNOTSUPP if the
// type needs fp64 and the device has none.
Result<Work*> reduce(const Ops& ops, Device* device, Reduction reduction,
                     std::span<const void* const> inputs, std::span<void* const> results,
                     uint64_t count);

// The same on host memory, for any number of inputs at any alignment, and one result.
void reduce_on_host(Reduction reduction, std::span<const void* const> inputs, void* result,
                    uint64_t count);

}  // namespace xe::glue::kernels
