// A shape as an array of numbers, for a rank that does not have its datatype.
#pragma once

#include <span>

#include "data/shape.hpp"

namespace xe::glue {

std::vector<int64_t> words_of(const Shape& shape);
// The result has no `element`.
ShapePointer shape_from(std::span<const int64_t> words);

// The shape of one byte. Unlike shape_of, it does not call MPI.
const ShapePointer& byte_shape();

}  // namespace xe::glue
