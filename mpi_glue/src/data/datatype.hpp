// Decodes MPI's datatypes into shapes. Failures are thrown.
#pragma once

#include <array>
#include <atomic>

#include "data/shape.hpp"

namespace xe::glue {

// Cached on the datatype.
ShapePointer shape_of(MPI_Datatype type);

// Whether the type is predefined and has no gaps: MPI sends arrays of those without looking at
// them.
bool is_plain(MPI_Datatype type);

// For a handle that a query has returned.
void free_unless_predefined(MPI_Datatype& type) noexcept;

// Predefined handles never change their meaning, so the shapes of plain types are kept for ever,
// and most are found here.
inline std::atomic<const Shape*>& plain_slot_of(MPI_Datatype type) {
  static constinit std::array<std::atomic<const Shape*>, 61> known{};
  return known[(uint32_t)(uintptr_t)type % uint32_t{known.size()}];
}

// Null if the type is not plain, or has not been met lately.
inline const Shape* known_plain_shape(MPI_Datatype type) {
  const Shape* shape = plain_slot_of(type).load(std::memory_order_acquire);
  return shape != nullptr && shape->element == type ? shape : nullptr;
}

}  // namespace xe::glue
