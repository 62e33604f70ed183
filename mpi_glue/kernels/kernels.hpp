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

enum class Operation : uint32_t { sum, prod, min, max, land, lor, lxor, band, bor, bxor };
enum class Type : uint32_t { i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64 };

struct Reduction {
  Operation operation;
  Type type;
};

constexpr size_t size_of(Type type) {
  constexpr uint8_t kSizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8};
  return kSizes[static_cast<uint32_t>(type)];
}

// Floating types have no logical or bitwise operations.
constexpr bool is_defined(Reduction reduction) {
  return reduction.type < Type::f16 || reduction.operation <= Operation::max;
}

constexpr bool needs_fp64(Type type) { return type == Type::f64; }

constexpr size_t kMaxInputs = 16;

inline bool is_aligned(const void* address, Type type) {
  return reinterpret_cast<uintptr_t>(address) % size_of(type) == 0;
}

// Each result[i] = inputs[0][i] op inputs[1][i] op ..., from the left, for 1 to kMaxInputs inputs
// and results. A result may be one of the inputs. Pointers are aligned to the type. fp16 and
// bfloat16 accumulate in fp32 and round once, to nearest even. Fails with FI_EOPNOTSUPP for f64 on
// a device without it.
Result<Work*> reduce(const Ops& ops, Device* device, Reduction reduction,
                     std::span<const void* const> inputs, std::span<void* const> results,
                     uint64_t count);

// The same on host memory, for any number of inputs at any alignment, and one result.
void reduce_on_host(Reduction reduction, std::span<const void* const> inputs, void* result,
                    uint64_t count);

}  // namespace xe::glue::kernels
