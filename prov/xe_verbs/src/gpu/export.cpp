#include "gpu/export.hpp"

#include <cstring>
#include <map>
#include <mutex>

#include "base/bytes.hpp"
#include "gpu/allocation.hpp"
#include "gpu/driver.hpp"

namespace xe::gpu {
namespace {

// The two ways to a descriptor. Only the IPC handle can be put back, which lets the driver close
// its own descriptor; but its layout is private.
enum class Route { query, ipc_handle };

// A descriptor as the driver gave it.
class Loan {
 public:
  explicit Loan(const Driver& driver) : driver_(driver) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    if (has_handle_) XE_ZE_RESULT(zeMemPutIpcHandle, driver_.context, handle_);
  }

  Status take(Route route, const void* allocation) {
    return route == Route::query ? query(allocation) : get_handle(allocation);
  }

  int fd = -1;

 private:
  Status query(const void* allocation) {
    auto exported =
        described<ze_external_memory_export_fd_t>(ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD);
    exported.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
    exported.fd = -1;
    auto properties = described<ze_memory_allocation_properties_t>(
        ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES, &exported);
    auto got = XE_ZE(zeMemGetAllocProperties, driver_.context, allocation, &properties, nullptr);
    if (!got) return got;
    fd = exported.fd;
    if (fd < 0) return fail(FI_EOPNOTSUPP, "the Level Zero driver exports no dma-buf");
    return {};
  }

  Status get_handle(const void* allocation) {
    auto got = XE_ZE(zeMemGetIpcHandle, driver_.context, allocation, &handle_);
    if (!got) return got;
    has_handle_ = true;
    std::memcpy(&fd, handle_.data, sizeof fd);
    return {};
  }

  const Driver& driver_;
  ze_ipc_mem_handle_t handle_{};
  bool has_handle_ = false;
};

struct Habits {
  Route route = Route::query;
  bool caller_closes = false;  // Old drivers open a new descriptor at each request.

  // Whether an export leaves a descriptor open in the driver.
  bool driver_keeps_descriptor() const {
    return !caller_closes && (route == Route::query || level_zero.zeMemPutIpcHandle == nullptr);
  }
};

// Asks twice. Nothing if the route does not lead to `file`, which the first route tried sets.
Result<std::optional<Habits>> try_route(Route route, const Allocation& trial,
                                        std::optional<FileId>& file) {
  Loan first(trial.device().driver());
  Loan second(trial.device().driver());
  for (Loan* loan : {&first, &second}) {
    if (auto taken = loan->take(route, trial.address()); !taken) return fail(taken);
    if (!file) file = file_id(loan->fd);
    if (!file || file_id(loan->fd) != file) return std::nullopt;
  }
  const bool caller_closes = first.fd != second.fd;
  if (caller_closes) {
    ::close(first.fd);
    ::close(second.fd);
  }
  return Habits{route, caller_closes};
}

// Found on memory of our own, which no other thread can free or export meanwhile.
Result<Habits> try_driver(Device& device) {
  const auto trial = Allocation::exportable(device, 64 * kKiB);
  if (!trial) return fail(trial);
  // Under a driver that keeps none, this descriptor keeps the dma-buf the same file throughout.
  Loan keeper(device.driver());
  if (auto taken = keeper.take(Route::query, (*trial)->address()); !taken) return fail(taken);
  std::optional<FileId> file = file_id(keeper.fd);

  const auto by_query = try_route(Route::query, **trial, file);
  if (!by_query) return fail(by_query);
  const std::optional<Habits> plain = *by_query;
  if (!plain) return fail(FI_EOPNOTSUPP, "the Level Zero driver exports no dma-buf");
  const UniqueFd kept(plain->caller_closes ? keeper.fd : -1);

  const auto by_handle = try_route(Route::ipc_handle, **trial, file);
  if (by_handle) return by_handle->value_or(*plain);
  if (by_handle.error().code == FI_EOPNOTSUPP) return *plain;
  return fail(by_handle);
}

Result<Habits> habits_of(Device& device) {
  static constinit std::mutex mutex;
  static auto& known = *new std::map<const Driver*, Habits>;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(&device.driver()); found != known.end()) return found->second;
  auto habits = try_driver(device);
  if (habits) known.emplace(&device.driver(), *habits);
  return habits;
}

struct Dmabuf {
  UniqueFd fd;
  Extent extent;
};

Result<Dmabuf> open_dmabuf(Device& device, const Extent& allocation) {
  const auto habits = habits_of(device);
  if (!habits) return fail(habits);
  Loan loan(device.driver());
  if (auto taken = loan.take(habits->route, allocation.base); !taken) return fail(taken);
  auto fd = habits->caller_closes ? UniqueFd(loan.fd) : duplicate(loan.fd);
  if (!fd) return fail(fd);

  if (!habits->caller_closes) {
    // The driver closes its descriptor when any thread lets another device use the memory, and the
    // number may have gone to another file since.
    Loan again(device.driver());
    if (auto taken = again.take(habits->route, allocation.base); !taken) return fail(taken);
    if (file_id(again.fd) != file_id(fd->get())) {
      return fail(FI_EBADF, "the driver closed the dma-buf while it was being exported");
    }
  }
  const auto size = dmabuf_size(fd->get());
  if (!size) return fail(size);
  return Dmabuf{std::move(*fd), {allocation.base, *size}};
}

// How many bytes beyond `edge`, in the direction of `step` (1 or -1), have the storage's id too.
Result<size_t> bytes_beyond(const Driver& driver, const std::byte* edge, int step, uint64_t id) {
  size_t inside = 0;   // The farthest distance that is known to have the id.
  size_t outside = 0;  // The nearest that is known not to; zero until one is found.
  while (outside != inside + 1) {
    const size_t distance = outside == 0 ? 2 * inside + 1 : inside + (outside - inside) / 2;
    const auto answer = driver.query(step > 0 ? edge + distance : edge - distance);
    if (!answer) return fail(answer);
    (answer->names(id) ? inside : outside) = distance;
  }
  return inside;
}

// The pool that an allocation was cut from, or else the allocation itself. The driver gives every
// byte of a pool the pool's id.
Result<Extent> pool_around(const Driver& driver, const Extent& allocation, uint64_t id) {
  const auto before = bytes_beyond(driver, allocation.base, -1, id);
  if (!before) return fail(before);
  const auto after = bytes_beyond(driver, allocation.base + allocation.size - 1, 1, id);
  if (!after) return fail(after);
  return Extent{allocation.base - *before, *before + allocation.size + *after};
}

// This comes before any export, which newer drivers take as the cue to decompress. That would wait
// for the memory's kernels, and would not last: an eviction brings the compression back unseen.
Status check_uncompressed(const Device& device, const void* allocation) {
  if (!device.info().may_compress) return {};
  const Driver& driver = device.driver();
  if (driver.map_to_host == nullptr) {
    return fail(FI_EOPNOTSUPP, "the allocation may be compressed, and the driver cannot tell");
  }
  void* mapped = nullptr;
  const auto result =
      call_driver(driver.map_to_host, driver.native_context, allocation, &mapped, nullptr);
  constexpr uint32_t kIncompatibleResource = 0x7fff0003;
  if (static_cast<uint32_t>(result) == kIncompatibleResource) {
    return fail(FI_EOPNOTSUPP, "the allocation is compressed");
  }
  return check_driver("zeIntelMemMapDeviceMemToHost", result);
}

}  // namespace

Export export_application_memory(Device& device, const Extent& allocation, uint64_t id) {
  const auto pool = pool_around(device.driver(), allocation, id);
  if (!pool) return {allocation, fail(pool)};
  if (auto plain = check_uncompressed(device, allocation.base); !plain) return {*pool, fail(plain)};
  // A pool has one descriptor for all its users, and the driver miscounts them. After an export of
  // ours, a put or a neighbour's free would close the descriptor that the application was given.
  if (pool->size != allocation.size) {
    return {*pool, fail(FI_EOPNOTSUPP, "the allocation is part of one of the driver's pools")};
  }
  return export_whole(device, allocation);
}

Export export_virtual_mapping(Device& device, const Extent& mapping) {
  if (auto plain = check_uncompressed(device, mapping.base); !plain) return {mapping, fail(plain)};
  const auto habits = habits_of(device);
  if (!habits) return {mapping, fail(habits)};
  // The driver closes no descriptor of physical memory, so that memory could never be freed.
  if (habits->driver_keeps_descriptor()) {
    return {mapping, fail(FI_EOPNOTSUPP, "exporting virtual memory needs zeMemPutIpcHandle")};
  }
  // The dma-buf is the whole physical memory, and not every driver tells the mapping's offset.
  Export exported = export_whole(device, mapping);
  if (exported.extent.size != mapping.size) {
    return {mapping, fail(FI_EOPNOTSUPP, "the mapping covers only part of its physical memory")};
  }
  return exported;
}

Export export_whole(Device& device, const Extent& allocation) {
  auto dmabuf = open_dmabuf(device, allocation);
  if (!dmabuf) return {allocation, fail(dmabuf)};
  if (dmabuf->extent.size < allocation.size) {
    return {allocation, fail(FI_EOPNOTSUPP, "the allocation is split over several tiles")};
  }
  return {dmabuf->extent, std::move(dmabuf->fd)};
}

}  // namespace xe::gpu
