#include "gpu/driver_descriptor.hpp"

#include <cstring>
#include <map>
#include <mutex>

#include "common/bytes.hpp"
#include "gpu/allocation.hpp"

namespace xe::gpu {
namespace {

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
  if (!by_handle && by_handle.error().code != FI_EOPNOTSUPP) return fail(by_handle);
  Habits habits = by_handle.value_or(plain).value_or(*plain);

  if (auto freed = (*trial)->free(); !freed) return fail(freed);
  habits.never_closes = !habits.caller_closes && file_id(keeper.fd) == file;
  if (habits.never_closes) ::close(keeper.fd);
  return habits;
}

}  // namespace

Loan::~Loan() {
  if (has_handle_) XE_ZE_RESULT(zeMemPutIpcHandle, driver_.context, handle_);
}

Status Loan::query(const void* allocation) {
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

Status Loan::get_handle(const void* allocation) {
  auto got = XE_ZE(zeMemGetIpcHandle, driver_.context, allocation, &handle_);
  if (!got) return got;
  has_handle_ = true;
  std::memcpy(&fd, handle_.data, sizeof fd);
  return {};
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

}  // namespace xe::gpu
