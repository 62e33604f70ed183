// Starts the packing kernels.
#include <sched.h>

#include <bit>
#include <mutex>
#include <vector>

#include "kernels/launch.hpp"

namespace xe::glue::kernels {
namespace {

constexpr uint64_t kWidestUnit = 16;
constexpr const char* kKernelByWidth[] = {"move_1", "move_2", "move_4", "move_8", "move_16"};

// Without empty runs, and with touching ones joined.
std::vector<Run> simplified(std::span<const Run> runs) {
  std::vector<Run> joined;
  for (const Run& run : runs) {
    if (run.length == 0) continue;
    if (!joined.empty() &&
        joined.back().offset + static_cast<int64_t>(joined.back().length) == run.offset)
      joined.back().length += run.length;
    else
      joined.push_back(run);
  }
  return joined;
}

}  // namespace

// The kernel's arguments; see pack.cl. Offsets are from the first run, because the driver finds an
// allocation by the pointer it is given, and an element's address may lie outside its data.
struct Layout::State {
  const Ops& ops;
  int64_t extent;
  int64_t first_offset = 0;
  uint64_t runs = 0;
  uint64_t run_length = 0;
  int64_t stride = 0;
  uint64_t element_size = 0;
  uint64_t alignment_bits = kWidestUnit;  // The lowest set bit divides every offset and length.
  std::vector<int64_t> table{};           // Empty where the runs are regular.

  std::mutex mutex{};
  std::vector<std::pair<Device*, void*>> uploaded{};

  Result<void*> table_on(Device* device);
  Result<Work*> move(Device* device, const void* packed, const void* elements, uint64_t bytes,
                     uint32_t unpack);
};

Result<void*> Layout::State::table_on(Device* device) {
  const std::lock_guard lock(mutex);
  for (const auto& [owner, address] : uploaded)
    if (owner == device) return address;

  uploaded.reserve(uploaded.size() + 1);
  const size_t size = table.size() * sizeof table[0];
  void* address = nullptr;
  Work* work = nullptr;
  int code = ops.allocate(device, size, &address);
  if (code == 0) code = ops.copy(address, table.data(), size, &work);
  if (code == 0 && work != nullptr)
    while ((code = ops.test(work)) == -FI_EAGAIN) sched_yield();
  if (code != 0) {
    auto failure = fail(-code, "cannot put a datatype on the device: {}", ops.last_error());
    if (address != nullptr) ops.free(address);
    return failure;
  }
  uploaded.emplace_back(device, address);
  return address;
}

Result<Work*> Layout::State::move(Device* device, const void* packed, const void* elements,
                                  uint64_t bytes, uint32_t unpack) {
  if (bytes == 0 || element_size == 0) return nullptr;
  // An integer sum, as the elements' address may be MPI_BOTTOM.
  const uintptr_t first = reinterpret_cast<uintptr_t>(elements) + first_offset;
  const void* device_table = packed;  // Any valid pointer, where it is not read.
  if (!table.empty()) {
    const auto address = table_on(device);
    if (!address) return fail(address);
    device_table = *address;
  }
  const int width = std::countr_zero(alignment_bits | (bytes > element_size ? extent : 0) | bytes |
                                     first | reinterpret_cast<uintptr_t>(packed));
  const uint64_t units = bytes >> width;
  const fi_xe_verbs_kernel_arg arguments[] = {
      argument(packed),       argument(first), argument(units),      argument(unpack),
      argument(device_table), argument(runs),  argument(run_length), argument(stride),
      argument(element_size), argument(extent)};
  return launch(ops, device, pack_module(), kKernelByWidth[width], arguments, units);
}

Layout::Layout(const Ops& ops, std::span<const Run> given, int64_t extent)
    : state_(new State{ops, extent}) {
  const std::vector<Run> runs = simplified(given);
  if (runs.empty()) return;
  State& state = *state_;
  state.runs = runs.size();
  state.first_offset = runs[0].offset;
  state.run_length = runs[0].length;
  state.stride = runs.size() > 1 ? runs[1].offset - runs[0].offset : 0;

  bool regular = true;
  for (size_t i = 0; i < runs.size(); i++) {
    const int64_t offset = runs[i].offset - state.first_offset;
    regular &=
        runs[i].length == state.run_length && offset == static_cast<int64_t>(i) * state.stride;
    state.table.push_back(static_cast<int64_t>(state.element_size));
    state.table.push_back(offset);
    state.alignment_bits |= offset | runs[i].length;
    state.element_size += runs[i].length;
  }
  if (regular)
    state.table = std::vector<int64_t>();
  else
    state.run_length = 0;
}

Layout::Layout(const Ops& ops, Run first, uint64_t count, int64_t stride, int64_t extent)
    : state_(new State{ops, extent, first.offset, count, first.length, stride, count * first.length,
                       kWidestUnit | first.length | stride}) {}

Layout::~Layout() {
  for (const auto& [device, address] : state_->uploaded) state_->ops.free(address);
}

Result<Work*> Layout::pack(Device* device, const void* elements, uint64_t count,
                           void* packed) const {
  return state_->move(device, packed, elements, count * state_->element_size, 0);
}

Result<Work*> Layout::unpack(Device* device, const void* packed, uint64_t bytes,
                             void* elements) const {
  return state_->move(device, packed, elements, bytes, 1);
}

}  // namespace xe::glue::kernels
