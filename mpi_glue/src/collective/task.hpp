// One rank's part in a collective, as contiguous bytes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "common/bytes.hpp"
#include "kernels/kernels.hpp"

namespace xe::glue::collective {

using kernels::Device;

// Up to this many bytes a rank travel through host memory as an eager message does: a kernel would
// cost more than the copies, and it is not staging.
constexpr size_t kEagerLimit = 2 * kKiB;

constexpr const char* kNoFp64 = "a device of a collective has no fp64";

struct Buffer {
  char* data = nullptr;
  Device* device = nullptr;  // Null for memory that the CPU may touch freely.

  Buffer operator+(size_t offset) const { return {data + offset, device}; }
};

struct Range {
  size_t offset = 0;
  size_t size = 0;

  size_t end() const { return offset + size; }

  // What lies of this range in its `limit` bytes from `start` on; it may be empty.
  Range part(size_t start, size_t limit) const {
    const size_t skipped = std::min(start, size);
    return {offset + skipped, std::min(limit, size - skipped)};
  }

  // The share of rank `index` among `count`. Shares start whole cache lines apart.
  Range share(int index, int count) const {
    const size_t each = round_up((size + count - 1) / count, kCacheLine);
    return part(index * each, each);
  }
};

enum class Pattern {
  spread,  // A broadcast of which each rank keeps the range it wants.
  allgather,
  alltoall,
  allreduce,
  reduce,
  reduce_scatter,
};

struct Task {
  Pattern pattern;
  // Equal on all ranks: one rank's block in allgather and alltoall, else the whole input.
  size_t size;
  Buffer input{};   // Null where the rank gives nothing.
  Buffer output{};  // Null where it gets nothing.
  int root = 0;
  Range wanted{};                    // Of a spread.
  std::span<const size_t> bounds{};  // Of a reduce_scatter: where each block starts, then `size`.
  kernels::Reduction reduction{};

  bool reduces() const { return pattern >= Pattern::allreduce; }
  bool gives_whole_result() const {
    return pattern == Pattern::allreduce || pattern == Pattern::reduce;
  }
  bool needs_fp64() const { return reduces() && reduction.type == kernels::Type::f64; }
  bool in_place() const { return input.data == output.data; }
  Device* device() const { return input.device != nullptr ? input.device : output.device; }

  // The part of each input that goes to `rank` in an alltoall or reduce_scatter.
  Range block(int rank) const {
    if (pattern == Pattern::alltoall) return {rank * size, size};
    return {bounds[rank], bounds[rank + 1] - bounds[rank]};
  }

  size_t input_size(int ranks) const { return pattern == Pattern::alltoall ? ranks * size : size; }

  size_t output_size(int rank, int ranks) const {
    if (pattern == Pattern::spread) return wanted.size;
    if (pattern == Pattern::reduce_scatter) return block(rank).size;
    return reduces() ? size : ranks * size;
  }

  // Whether a kernel on `device`, or with null the CPU, can use `buffer` for this reduction.
  bool usable_on(Device* device, Buffer buffer) const {
    return buffer.device == device &&
           (device == nullptr || kernels::is_aligned(buffer.data, reduction.type));
  }
};

}  // namespace xe::glue::collective
