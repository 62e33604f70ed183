// Where a datatype's bytes lie. A shape nests as its datatype does, so it is no larger than the
// datatype's description, and it is used without calling MPI.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "kernels/kernels.hpp"
#include "runtime/library.hpp"

namespace xe::glue {

// Outlives its datatype, which the application may free while an operation is under way.
class Shape;
using ShapePointer = std::shared_ptr<const Shape>;

// So many copies, `stride` apart, of `part`, or else of a run of `length` bytes.
struct Block {
  // The simplest block for copies of a part.
  static Block repeat(const ShapePointer& part, int64_t offset, int64_t count, int64_t stride);

  // Calls visit(offset, count, stride, length) for each block of runs, in packing order, for as
  // long as it returns true.
  template <class Visit>
  bool each_leaf(int64_t origin, Visit&& visit) const;

  int64_t offset;
  int64_t count;
  int64_t stride;
  int64_t length;
  ShapePointer part;
};

class Shape {
 public:
  void add(const ShapePointer& part, int64_t offset, int64_t count, int64_t stride);
  // Call one of these after the last `add`. The first is for parts of one array, and the second for
  // parts that were given by their addresses, and so may lie in any kinds of memory.
  void end_array();
  void end_addresses();

  bool is_one_run() const { return blocks.size() == 1 && blocks[0].count == 1 && !blocks[0].part; }
  const kernels::Layout& layout() const;

  std::vector<Block> blocks;  // In packing order.
  int64_t size = 0;
  int64_t extent = 0;
  int64_t low = 0;  // The bytes lie in [low, high).
  int64_t high = 0;
  // The predefined type of all of its parts; MPI_DATATYPE_NULL if they differ.
  MPI_Datatype element = MPI_DATATYPE_NULL;
  // The offsets of bytes to ask the driver about, to find each kind of memory that it lies in.
  std::vector<int64_t> probes;

 private:
  mutable std::once_flag once_;
  mutable std::optional<kernels::Layout> layout_;
  bool has_scattered_part_ = false;
};

template <class Visit>
bool Block::each_leaf(int64_t origin, Visit&& visit) const {
  if (!part) return visit(origin + offset, count, stride, length);
  for (int64_t i = 0; i < count; ++i) {
    for (const Block& block : part->blocks) {
      if (!block.each_leaf(origin + offset + i * stride, visit)) return false;
    }
  }
  return true;
}

}  // namespace xe::glue
