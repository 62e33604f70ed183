// Ranges of bytes, and contiguous memory whose place is known.
#pragma once

#include <rdma/fi_ext_xe_verbs.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace xe::glue {

using Device = fi_xe_verbs_device;

// Addresses are added as numbers: the base may be MPI_BOTTOM.
inline std::byte* offset_by(const void* base, int64_t bytes) {
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(base) + bytes);
}

struct Range {
  size_t end() const { return offset + size; }

  // What lies of this range in its `limit` bytes from `start` on; it may be empty.
  Range part(size_t start, size_t limit) const {
    const size_t skipped = std::min(start, size);
    return {offset + skipped, std::min(limit, size - skipped)};
  }

  Range overlap(const Range& other) const {
    const size_t start = std::max(offset, other.offset);
    return {start, std::max(start, std::min(end(), other.end())) - start};
  }

  // The same range, counted from the start of `outer`.
  Range within(const Range& outer) const { return {offset - outer.offset, size}; }

  size_t offset = 0;
  size_t size = 0;
};

struct Span {
  Span part(const Range& range) const {
    return {offset_by(address, range.offset), range.size, device};
  }
  Range range() const { return {0, size}; }

  std::byte* address = nullptr;
  size_t size = 0;
  Device* device = nullptr;  // Null for host memory and host and shared USM, which the CPU reaches.
};

template <class T>
Span span_of(T& value) {
  return {offset_by(&value, 0), sizeof value, nullptr};
}

template <class Array>
Span span_of_array(Array& values) {
  return {offset_by(values.data(), 0), values.size() * sizeof values[0], nullptr};
}

}  // namespace xe::glue
