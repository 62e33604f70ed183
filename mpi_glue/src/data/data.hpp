// Typed data in any kind of memory, and blocking copies of it. Failures are thrown: see `attempt`.
#pragma once

#include "data/shape.hpp"

namespace xe::glue {

// Addresses are added as numbers: the base may be MPI_BOTTOM.
inline std::byte* offset_by(const void* base, int64_t bytes) {
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(base) + bytes);
}

struct Data {
  Data(const void* address, MPI_Count elements, MPI_Datatype type)
      : base(offset_by(address, 0)), count(elements), shape(shape_of(type)) {}

  size_t bytes() const { return count * shape->size; }
  bool contiguous() const {
    return bytes() == 0 ||
           (shape->runs.size() == 1 && (count == 1 || shape->size == shape->extent));
  }
  // The range that holds it all.
  std::byte* begin() const;
  std::byte* end() const;

  // The device that holds it or some part of it. Null if the CPU can reach it all.
  fi_xe_verbs_device* device() const;

  // Calls visit(address, length) for the runs of the first `limit` bytes, in packing order.
  template <class Visit>
  void each_run(size_t limit, Visit&& visit) const {
    if (contiguous()) {
      if (limit != 0) visit(begin(), limit);
      return;
    }
    for (MPI_Count i = 0; limit != 0; ++i) {
      for (const kernels::Run& run : shape->runs) {
        const size_t length = std::min<size_t>(run.length, limit);
        if (length == 0) return;
        visit(offset_by(base, i * shape->extent + run.offset), length);
        limit -= length;
      }
    }
  }

  std::byte* base;
  MPI_Count count;
  std::shared_ptr<const Shape> shape;
};

// Null for host memory and for host and shared USM, all of which the CPU can reach.
fi_xe_verbs_device* device_at(const void* address);

// Data::device, without flattening the datatypes of host programs.
bool on_device(const void* address, MPI_Count count, MPI_Datatype type);

// `packed` is in any kind of memory. None of these counts anything as staged.
void copy_memory(void* to, const void* from, size_t bytes);
void pack(const Data& from, void* packed);
void unpack(const void* packed, size_t bytes, const Data& to);
// `to` has room for all of `from`.
void copy(const Data& from, const Data& to);

}  // namespace xe::glue
