#include "data/data.hpp"

#include <cstring>

#include "data/scratch.hpp"
#include "runtime/progress.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

struct Place {
  fi_xe_verbs_device* device = nullptr;
  bool mixed = false;  // A datatype of addresses can reach into several kinds of memory.
};

Place place_of(const Data& data) {
  if (data.bytes() == 0 || !gpus_present()) return {};
  Place place{device_at(data.begin())};
  if (data.contiguous()) return place;
  const auto include = [&place](const void* address) {
    fi_xe_verbs_device* device = device_at(address);
    place.mixed = place.mixed || device != place.device;
    if (device != nullptr) place.device = device;
  };
  include(data.end() - 1);
  if (data.base == MPI_BOTTOM) {
    for (const kernels::Run& run : data.shape->runs) include(offset_by(data.base, run.offset));
  }
  return place;
}

enum class Direction { pack, unpack };

void transfer(const Data& data, std::byte* packed, size_t bytes, Direction direction) {
  if (bytes == 0) return;
  const bool packing = direction == Direction::pack;
  const auto by_runs = [&](auto&& move) {
    data.each_run(bytes, [&](std::byte* run, size_t length) {
      move(packing ? packed : run, packing ? run : packed, length);
      packed += length;
    });
  };
  if (data.contiguous()) return by_runs(copy_memory);
  const Place place = place_of(data);
  if (place.mixed) return by_runs(copy_memory);

  // Gaps are opened and closed where the data is; only the packed form travels.
  if (device_at(packed) != place.device) {
    const Scratch near = scratch_on(place.device, bytes);
    if (!packing) copy_memory(near.get(), packed, bytes);
    transfer(data, near.get(), bytes, direction);
    if (packing) copy_memory(packed, near.get(), bytes);
  } else if (place.device == nullptr) {
    by_runs([](void* to, const void* from, size_t length) { std::memcpy(to, from, length); });
  } else {
    const kernels::Layout& layout = data.shape->layout();
    require(wait_work(require(packing ? layout.pack(place.device, data.base, data.count, packed)
                                      : layout.unpack(place.device, packed, bytes, data.base))));
  }
}

}  // namespace

std::byte* Data::begin() const {
  return offset_by(base, shape->low + std::min<int64_t>(0, (count - 1) * shape->extent));
}

std::byte* Data::end() const {
  return offset_by(base, shape->high + std::max<int64_t>(0, (count - 1) * shape->extent));
}

fi_xe_verbs_device* Data::device() const { return place_of(*this).device; }

fi_xe_verbs_device* device_at(const void* address) {
  const fi_xe_verbs_pointer pointer = classify(address);
  return pointer.kind == FI_XE_VERBS_DEVICE ? pointer.device : nullptr;
}

bool on_device(const void* address, MPI_Count count, MPI_Datatype type) {
  if (count <= 0 || type == MPI_DATATYPE_NULL || address == MPI_IN_PLACE || !gpus_present()) {
    return false;
  }
  if (is_plain(type)) return device_at(address) != nullptr;
  if (address == MPI_BOTTOM) return Data(address, count, type).device() != nullptr;
  MPI_Count low = 0;
  MPI_Count span = 0;
  require(PMPI_Type_get_true_extent_x(type, &low, &span));
  return span > 0 && (device_at(offset_by(address, low)) != nullptr ||
                      device_at(offset_by(address, low + span - 1)) != nullptr);
}

void copy_memory(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  if (!gpus_present()) {
    std::memcpy(to, from, bytes);
    return;
  }
  fi_xe_verbs_work* work = nullptr;
  require(checked(ops().copy(to, from, bytes, &work)));
  require(wait_work(work));
}

void pack(const Data& from, void* packed) {
  transfer(from, offset_by(packed, 0), from.bytes(), Direction::pack);
}

void unpack(const void* packed, size_t bytes, const Data& to) {
  transfer(to, offset_by(packed, 0), bytes, Direction::unpack);
}

void copy(const Data& from, const Data& to) {
  if (from.contiguous()) return unpack(from.begin(), from.bytes(), to);
  if (to.contiguous()) return pack(from, to.begin());
  const Scratch packed = scratch_on(from.device(), from.bytes());
  pack(from, packed.get());
  unpack(packed.get(), from.bytes(), to);
}

}  // namespace xe::glue
