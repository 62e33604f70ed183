#include "strategy/pipeline.hpp"

#include <array>

#include "common/bytes.hpp"
#include "data/scratch.hpp"

namespace xe::glue {
namespace {

constexpr size_t kChunk = 2 * kMiB;
constexpr size_t kSlots = 3;  // One is being fetched, one is MPI's, and one is being stored.

// A lane's chunks on the host.
class Ring {
 public:
  Ring(const Lane& lane, MPI_Count count, MPI_Count step)
      : lane_(lane),
        whole_{offset_by(lane.address.get(), 0), size_t(count * lane.extent), lane.device},
        chunk_(step * lane.extent) {
    if (lane.device != nullptr) slots_ = pinned_scratch(kSlots * chunk_);
  }

  void fetch(size_t index) {
    if (lane_.device == nullptr) return;
    work_[index % kSlots].finish();
    if (lane_.access != Access::write) work_[index % kSlots].copy(slot(index), part(index));
  }
  void hand_over(size_t index) {
    work_[index % kSlots].finish();
    lane_.address.set(lane_.device != nullptr ? slot(index).address
                                              : offset_by(whole_.address, index * chunk_));
  }
  void store(size_t index) {
    if (lane_.device == nullptr || lane_.access == Access::read) return;
    work_[index % kSlots].copy(part(index), slot(index));
  }
  void finish() {
    for (Work& work : work_) work.finish();
  }

 private:
  Span part(size_t index) const { return whole_.part(whole_.range().part(index * chunk_, chunk_)); }
  Span slot(size_t index) const { return slots_.part({index % kSlots * chunk_, part(index).size}); }

  const Lane& lane_;
  Span whole_;
  size_t chunk_;
  Scratch slots_;
  std::array<Work, kSlots> work_;
};

MPI_Count size_of_etype(MPI_File file) {
  MPI_Offset start = 0;
  std::array<MPI_Datatype, 2> types{};
  std::array<char, MPI_MAX_DATAREP_STRING> format{};
  require(PMPI_File_get_view(file, &start, types.data(), &types[1], format.data()));
  MPI_Count size = 0;
  PMPI_Type_size_x(types[0], &size);
  for (MPI_Datatype& type : types) free_unless_predefined(type);
  return size;
}

}  // namespace

Lane lane_of(Call& call, const Buffer& buffer, Access access, const char* reason) {
  const Data data = buffer.data();
  const bool whole = !data.is_contiguous() || data.begin() != data.base();
  if (whole) stage(call, buffer, access, reason);
  return {buffer.address, data.shape().extent,
          !whole && buffer.on_device() ? data.device() : nullptr, access};
}

bool is_worth_pipelining(const Call& call, const Buffer& buffer) {
  return call.is_blocking() && buffer.count[0] > 1 && buffer.plausible() &&
         buffer.data().bytes() > 2 * kChunk;
}

void pipeline(Call& call, const Buffer& buffer, std::vector<Lane> lanes, const char* reason,
              ChunkCall chunk_call) {
  const MPI_Count count = buffer.count[0];
  const MPI_Count step = std::max<MPI_Count>(1, kChunk / buffer.data().shape().size);
  call.call_through([=, lanes = std::move(lanes), chunk_call = std::move(chunk_call),
                     counted = buffer.count](LibraryStep library) {
    std::list<Ring> rings;
    for (const Lane& lane : lanes) {
      if (lane.device != nullptr) admit_staging(count * lane.extent, reason);
      rings.emplace_back(lane, count, step).fetch(0);
    }
    bool goes_on = true;
    for (MPI_Count first = 0, index = 0; goes_on && first < count; first += step, ++index) {
      for (Ring& ring : rings) ring.fetch(index + 1);
      for (Ring& ring : rings) ring.hand_over(index);
      counted.set(std::min(step, count - first));
      if (chunk_call) {
        goes_on = chunk_call(first, library);
      } else {
        require(library());
      }
      for (Ring& ring : rings) ring.store(index);
    }
    for (Ring& ring : rings) ring.finish();
  });
}

void stage_independent(Call& call, MPI_File file, MPI_Offset* offset, const Buffer& buffer,
                       Access access) {
  int atomic = 1;
  if (file != MPI_FILE_NULL && is_worth_pipelining(call, buffer) && buffer.on_device()) {
    require(PMPI_File_get_atomicity(file, &atomic));
  }
  if (atomic != 0) return stage_for_file(call, buffer, access);
  const MPI_Count size = buffer.data().shape().size;
  const MPI_Count unit = size_of_etype(file);
  if (size % unit != 0) return stage_for_file(call, buffer, access);
  MPI_Status& status = call.operation().status;
  const auto transfer = [=, &status, start = offset != nullptr ? *offset : 0,
                         counted = buffer.count](MPI_Count first, LibraryStep library) {
    if (offset != nullptr) *offset = start + first * size / unit;
    require(library());
    MPI_Count bytes = 0;
    require(PMPI_Get_elements_x(&status, MPI_BYTE, &bytes));
    require(PMPI_Status_set_elements_x(&status, MPI_BYTE, first * size + bytes));
    return bytes == counted[0] * size;
  };
  pipeline(call, buffer, {lane_of(call, buffer, access, kFileAccess)}, kFileAccess, transfer);
}

}  // namespace xe::glue
