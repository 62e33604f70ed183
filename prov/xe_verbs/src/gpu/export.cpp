#include "gpu/export.hpp"

#include <cstring>
#include <map>
#include <mutex>

#include "base/bytes.hpp"
#include "gpu/allocation.hpp"
#include "gpu/driver.hpp"

namespace xe::gpu {
namespace {

// The two ways to a descriptor. Only the IPC handle tells where in a pool an allocation lies, and
// only it can be put back, which lets the driver close its own descriptor; but its layout is
// private.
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
  uint64_t offset = 0;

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
    std::memcpy(&offset, handle_.data + 8, sizeof offset);
    return {};
  }

  const Driver& driver_;
  ze_ipc_mem_handle_t handle_{};
  bool has_handle_ = false;
};

struct Habits {
  Route route = Route::query;
  bool caller_closes = false;  // Old drivers open a new descriptor at each request.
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
    // The driver closes its descriptor when any thread frees a neighbour in the pool, or lets
    // another device use the memory, and the number may have gone to another file since.
    Loan again(device.driver());
    if (auto taken = again.take(habits->route, allocation.base); !taken) return fail(taken);
    if (file_id(again.fd) != file_id(fd->get())) {
      return fail(FI_EBADF, "the driver closed the dma-buf while it was being exported");
    }
  }
  const auto size = dmabuf_size(fd->get());
  if (!size) return fail(size);
  auto* base = reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(allocation.base) -
                                            static_cast<uintptr_t>(loan.offset));
  return Dmabuf{std::move(*fd), {base, *size}};
}

// The offset comes from a private layout, so it is checked: the driver gives every byte of a pool
// the pool's id, and the dma-buf starts at the first of them.
Status check_start(const Driver& driver, const std::byte* base, uint64_t id) {
  for (const bool inside : {true, false}) {
    const auto answer = driver.query(inside ? base : base - 1);
    if (!answer) return fail(answer);
    if ((answer->type != ZE_MEMORY_TYPE_UNKNOWN && answer->id == id) != inside) {
      return fail(FI_EOPNOTSUPP, "the allocation's offset in its dma-buf is uncertain");
    }
  }
  return {};
}

Status check_whole(const Extent& dmabuf, const Extent& allocation) {
  if (dmabuf.holds(allocation.base, allocation.size)) return {};
  return fail(FI_EOPNOTSUPP, "the allocation is split over several tiles");
}

// After the export, which newer drivers take as the cue to decompress.
Status check_plain(const Device& device, const void* allocation) {
  if (!device.info().may_compress) return {};
  const Driver& driver = device.driver();
  if (driver.map_to_host == nullptr) {
    return fail(FI_EOPNOTSUPP, "the allocation may be compressed, and the driver cannot tell");
  }
  void* mapped = nullptr;
  const auto result = call_driver(driver.map_to_host, driver.context, allocation, &mapped, nullptr);
  constexpr uint32_t kIncompatibleResource = 0x7fff0003;
  if (static_cast<uint32_t>(result) == kIncompatibleResource) {
    return fail(FI_EOPNOTSUPP, "the allocation is compressed");
  }
  return check_driver("zeIntelMemMapDeviceMemToHost", result);
}

}  // namespace

Export export_application_memory(Device& device, const Extent& allocation, uint64_t id) {
  auto dmabuf = open_dmabuf(device, allocation);
  if (!dmabuf) return {allocation, fail(dmabuf)};
  Status usable = check_start(device.driver(), dmabuf->extent.base, id);
  if (usable) usable = check_whole(dmabuf->extent, allocation);
  if (!usable) return {allocation, fail(usable)};
  if (auto plain = check_plain(device, allocation.base); !plain) {
    return {dmabuf->extent, fail(plain)};
  }
  return {dmabuf->extent, std::move(dmabuf->fd)};
}

Export export_own_memory(Device& device, const Extent& allocation) {
  auto dmabuf = open_dmabuf(device, allocation);
  if (!dmabuf) return {allocation, fail(dmabuf)};
  const Extent extent{allocation.base, dmabuf->extent.size};
  if (auto whole = check_whole(extent, allocation); !whole) return {allocation, fail(whole)};
  return {extent, std::move(dmabuf->fd)};
}

}  // namespace xe::gpu
