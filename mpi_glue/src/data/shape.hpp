// A datatype flattened into the contiguous runs of one element. Failures are thrown.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "kernels/kernels.hpp"
#include "runtime/library.hpp"

namespace xe::glue {

// Outlives its datatype, which the application may free while an operation is under way.
class Shape {
 public:
  explicit Shape(MPI_Datatype type);

  std::vector<kernels::Run> runs;  // In packing order.
  int64_t size = 0;
  int64_t extent = 0;
  int64_t low = 0;  // The runs lie in [low, high).
  int64_t high = 0;
  // The predefined type of all of its parts; MPI_DATATYPE_NULL if they differ.
  MPI_Datatype element = MPI_DATATYPE_NULL;

  const kernels::Layout& layout() const;

 private:
  mutable std::once_flag once_;
  mutable std::optional<kernels::Layout> layout_;
};

// Cached on the datatype.
std::shared_ptr<const Shape> shape_of(MPI_Datatype type);

// Whether the type is predefined and has no gaps: MPI sends arrays of those without looking at
// them.
bool is_plain(MPI_Datatype type);

// Predefined handles never change their meaning, so is_plain remembers some. Zero is none.
inline std::atomic<MPI_Datatype>& plain_slot_of(MPI_Datatype type) {
  static constinit std::array<std::atomic<MPI_Datatype>, 61> known{};
  return known[(uint32_t)(uintptr_t)type % uint32_t{known.size()}];
}

inline bool known_to_be_plain(MPI_Datatype type) {
  return plain_slot_of(type).load(std::memory_order_relaxed) == type && type != MPI_Datatype{};
}

}  // namespace xe::glue
