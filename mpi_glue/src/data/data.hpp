// Typed data in any kinds of memory, and copies of it. Failures are thrown: see `attempt`.
#pragma once

#include "data/datatype.hpp"
#include "data/work.hpp"

namespace xe::glue {

// Null for host memory and for host and shared USM, all of which the CPU can reach.
Device* device_at(const void* address);

inline Span span_at(const void* address, size_t size) {
  return {offset_by(address, 0), size, size != 0 ? device_at(address) : nullptr};
}

class Data {
 public:
  Data(const void* address, MPI_Count count, MPI_Datatype type)
      : Data(address, count, shape_of(type)) {}
  Data(const void* address, MPI_Count count, ShapePointer shape)
      : base_(offset_by(address, 0)), count_(count), shape_(std::move(shape)) {}

  std::byte* base() const { return base_; }
  MPI_Count count() const { return count_; }
  const Shape& shape() const { return *shape_; }
  const ShapePointer& shape_pointer() const { return shape_; }
  size_t bytes() const { return count_ * shape_->size; }
  // The range that holds it all.
  std::byte* begin() const;
  std::byte* end() const;
  bool has_no_gaps() const {
    return bytes() == 0 ||
           (shape_->is_one_run() && (count_ == 1 || shape_->size == shape_->extent));
  }

  Data moved_by(int64_t bytes) const { return {offset_by(base_, bytes), count_, shape_}; }
  Data elements(MPI_Count first, MPI_Count count) const {
    return {offset_by(base_, first * shape_->extent), count, shape_};
  }

  // These ask the driver, the first time. `device` holds some of the data, and is null if the CPU
  // can reach it all. Data is scattered if it has some device memory but is not one allocation.
  Device* device() const { return place().device; }
  bool is_scattered() const { return place().scattered; }
  bool is_contiguous() const { return has_no_gaps() && !is_scattered(); }
  // Only for contiguous data.
  Span span() const { return {begin(), bytes(), device()}; }

  // Calls visit(address, count, stride, length) for the blocks of runs that hold the first `limit`
  // bytes, in packing order.
  template <class Visit>
  void each_leaf(size_t limit, Visit&& visit) const {
    if (limit == 0) return;
    const auto clip = [&](int64_t offset, int64_t count, int64_t stride, size_t length) {
      const int64_t whole = std::min<int64_t>(count, limit / length);
      visit(offset_by(base_, offset), whole, stride, length);
      limit -= whole * length;
      if (whole == count) return limit != 0;
      if (limit != 0) visit(offset_by(base_, offset + whole * stride), 1, 0, limit);
      return false;
    };
    Block::repeat(shape_, 0, count_, shape_->extent).each_leaf(0, clip);
  }

  // The same with visit(address, length) for each run.
  template <class Visit>
  void each_run(size_t limit, Visit&& visit) const {
    each_leaf(limit, [&](std::byte* first, int64_t count, int64_t stride, size_t length) {
      for (int64_t i = 0; i < count; ++i) visit(offset_by(first, i * stride), length);
    });
  }

 private:
  struct Place {
    Device* device = nullptr;
    bool scattered = false;
  };

  const Place& place() const;
  Place find_place() const;

  std::byte* base_;
  MPI_Count count_;
  ShapePointer shape_;
  mutable std::optional<Place> place_;
};

// Data::device, for arguments that may not describe any.
bool on_device(const void* address, MPI_Count count, MPI_Datatype type);

enum class Direction { pack, unpack };

// Starts moving the first packed.size bytes of `data` to or from their packed form, without calling
// MPI. Gaps are opened and closed where the data is, so `packed` is on data.device(), unless the
// data is contiguous or scattered.
void start_transfer(Work& work, const Data& data, const Span& packed, Direction direction);

// These block, and `packed` is in any kind of memory. None of them counts anything as staged.
void pack(const Data& from, const Span& packed);
void unpack(const Span& packed, const Data& to);
// `to` has room for all of `from`.
void copy(const Data& from, const Data& to);

}  // namespace xe::glue
