#include "data/data.hpp"

#include <cstring>

#include "common/bytes.hpp"
#include "data/scratch.hpp"
#include "runtime/errors.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

size_t size_in_allocation(const void* address, size_t limit) {
  size_t size = 0;
  require(checked(glue_ops().size_in_allocation(address, limit, &size)));
  return size;
}

// The start of a run, up to where it leaves its allocation. Host memory ends at some page.
Span first_piece(std::byte* run, size_t length) {
  if (Device* device = device_at(run)) return {run, size_in_allocation(run, length), device};
  constexpr size_t kPage = 4 * kKiB;
  const size_t in_page = kPage - reinterpret_cast<uintptr_t>(run) % kPage;
  return {run, length > in_page && device_at(run + length - 1) != nullptr ? in_page : length};
}

// `length` is a constant for the common sizes, which makes each copy one instruction.
void move_runs(std::byte* run, int64_t count, int64_t stride, auto length, std::byte* packed,
               Direction direction) {
  for (; count > 0; --count, run = offset_by(run, stride), packed += length) {
    if (direction == Direction::pack) {
      std::memcpy(packed, run, length);
    } else {
      std::memcpy(run, packed, length);
    }
  }
}

template <size_t... kLengths>
void transfer_on_host(const Data& data, const Span& packed, Direction direction) {
  std::byte* next = packed.address;
  data.each_leaf(packed.size, [&](std::byte* run, int64_t count, int64_t stride, size_t length) {
    const auto move = [&](auto known) { move_runs(run, count, stride, known, next, direction); };
    if (!((length == kLengths && (move(std::integral_constant<size_t, kLengths>()), true)) ||
          ...)) {
      move(length);
    }
    next += count * length;
  });
}

void transfer(const Data& data, const Span& packed, Direction direction) {
  Scratch near;
  Work work;
  if (data.is_contiguous() || data.is_scattered() || packed.device == data.device()) {
    start_transfer(work, data, packed, direction);
    return work.finish();
  }
  near = scratch_on(data.device(), packed.size);
  if (direction == Direction::unpack) work.copy(near, packed);
  work.finish();
  start_transfer(work, data, near, direction);
  work.finish();
  if (direction == Direction::pack) work.copy(packed, near);
  work.finish();
}

}  // namespace

Device* device_at(const void* address) {
  if (!gpus_present() || glue_ops().is_known_not_device(address)) return nullptr;
  const fi_xe_verbs_pointer pointer = classify(address);
  return pointer.kind == FI_XE_VERBS_DEVICE ? pointer.device : nullptr;
}

std::byte* Data::begin() const {
  return offset_by(base_, shape_->low + std::min<int64_t>(0, (count_ - 1) * shape_->extent));
}

std::byte* Data::end() const {
  return offset_by(base_, shape_->high + std::max<int64_t>(0, (count_ - 1) * shape_->extent));
}

const Data::Place& Data::place() const {
  if (!place_) place_ = find_place();
  return *place_;
}

Data::Place Data::find_place() const {
  if (bytes() == 0 || !gpus_present()) return {};
  Device* device = device_at(begin());
  // An array of a predefined type is one object, whose end the provider checks.
  if (known_plain_shape(shape_->element) == shape_.get()) return {device, false};
  const size_t hull = end() - begin();
  if (device != nullptr) return {device, size_in_allocation(begin(), hull) < hull};
  for (const int64_t probe : shape_->probes) {
    std::byte* in_first = offset_by(base_, probe);
    std::byte* in_last = offset_by(in_first, (count_ - 1) * shape_->extent);
    if (in_first != begin()) device = device_at(in_first);
    if (device == nullptr && count_ > 1) device = device_at(in_last);
    if (device != nullptr) return {device, true};
  }
  return {};
}

bool on_device(const void* address, MPI_Count count, MPI_Datatype type) {
  return count > 0 && type != MPI_DATATYPE_NULL && address != MPI_IN_PLACE && gpus_present() &&
         Data(address, count, type).device() != nullptr;
}

void start_transfer(Work& work, const Data& data, const Span& packed, Direction direction) {
  if (packed.size == 0) return;
  size_t done = 0;
  const auto move = [&](const Span& piece) {
    const Span other = packed.part({std::exchange(done, done + piece.size), piece.size});
    direction == Direction::pack ? work.copy(other, piece) : work.copy(piece, other);
  };
  if (data.is_contiguous()) return move(data.span().part(packed.range()));
  if (data.is_scattered()) {
    return data.each_run(packed.size, [&](std::byte* run, size_t length) {
      for (const size_t end = done + length; done < end;) {
        move(first_piece(run + length - (end - done), end - done));
      }
    });
  }
  if (data.device() == nullptr) return transfer_on_host<1, 2, 4, 8, 16>(data, packed, direction);
  const kernels::Layout& layout = data.shape().layout();
  work.add(require(direction == Direction::pack
                       ? layout.pack(data.device(), data.base(), data.count(), packed.address)
                       : layout.unpack(data.device(), packed.address, packed.size, data.base())));
}

void pack(const Data& from, const Span& packed) {
  transfer(from, packed.part({0, from.bytes()}), Direction::pack);
}

void unpack(const Span& packed, const Data& to) { transfer(to, packed, Direction::unpack); }

void copy(const Data& from, const Data& to) {
  if (from.is_contiguous()) return unpack(from.span(), to);
  if (to.is_contiguous()) return pack(from, to.span());
  const Scratch packed = scratch_on(from.device(), from.bytes());
  pack(from, packed);
  unpack(packed, to);
}

}  // namespace xe::glue
