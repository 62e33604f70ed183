#include "gpu/driver_fd.hpp"

#include <cstring>
#include <map>
#include <mutex>

#include "common/bytes.hpp"
#include "gpu/owned_allocation.hpp"
#include "util/staging_reason.hpp"

namespace xe::gpu {
namespace {

// Exports `probe` twice by `method`. Two different descriptors mean that the caller must close
// them. Returns nullopt if a descriptor is not the dma-buf `file`, and sets `file` if it is empty.
Result<std::optional<DriverQuirks>> try_method(ExportMethod method, const OwnedAllocation& probe,
                                               std::optional<FileId>& file) {
  DriverFd first(probe.device().driver());
  DriverFd second(probe.device().driver());
  for (DriverFd* driver_fd : {&first, &second}) {
    if (auto taken = driver_fd->take(method, probe.address()); !taken) return fail(taken);
    if (!file) file = file_id(driver_fd->fd);
    if (!file || file_id(driver_fd->fd) != file) return std::nullopt;
  }
  const bool caller_closes = first.fd != second.fd;
  if (caller_closes) {
    ::close(first.fd);
    ::close(second.fd);
  }
  return DriverQuirks{method, caller_closes};
}

// Finds the driver's quirks on an allocation of our own, which no other thread can free or export
// meanwhile.
Result<DriverQuirks> try_driver(Device& device) {
  const auto probe = OwnedAllocation::exportable(device, 64 * kKiB);
  if (!probe) return fail(probe);
  // If the driver keeps no descriptor, each export could be a new file. This one keeps the file the
  // same for the comparisons below.
  DriverFd keeper(device.driver());
  if (auto taken = keeper.take(ExportMethod::query, (*probe)->address()); !taken)
    return fail(taken);
  std::optional<FileId> file = file_id(keeper.fd);

  const auto by_query = try_method(ExportMethod::query, **probe, file);
  if (!by_query) return fail(by_query);
  const std::optional<DriverQuirks> queried = *by_query;
  if (!queried) return fail(FI_EOPNOTSUPP, StagingReason::no_dmabuf_export);
  const UniqueFd kept(queried->caller_closes ? keeper.fd : -1);

  const auto by_handle = try_method(ExportMethod::ipc_handle, **probe, file);
  if (!by_handle && by_handle.error().code != FI_EOPNOTSUPP) return fail(by_handle);
  DriverQuirks quirks = by_handle.value_or(queried).value_or(*queried);

  if (auto freed = (*probe)->free(); !freed) return fail(freed);
  quirks.never_closes = !quirks.caller_closes && file_id(keeper.fd) == file;
  if (quirks.never_closes) ::close(keeper.fd);
  return quirks;
}

}  // namespace

DriverFd::~DriverFd() {
  if (has_handle_) XE_ZE_RESULT(zeMemPutIpcHandle, driver_.context, handle_);
}

Status DriverFd::query(const void* allocation) {
  auto exported =
      described<ze_external_memory_export_fd_t>(ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD);
  exported.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
  exported.fd = -1;
  auto properties = described<ze_memory_allocation_properties_t>(
      ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES, &exported);
  auto got = XE_ZE(zeMemGetAllocProperties, driver_.context, allocation, &properties, nullptr);
  if (!got) return got;
  fd = exported.fd;
  if (fd < 0) return fail(FI_EOPNOTSUPP, StagingReason::no_dmabuf_export);
  return {};
}

Status DriverFd::get_handle(const void* allocation) {
  auto got = XE_ZE(zeMemGetIpcHandle, driver_.context, allocation, &handle_);
  if (!got) return got;
  has_handle_ = true;
  std::memcpy(&fd, handle_.data, sizeof fd);
  return {};
}

Result<DriverQuirks> quirks_of(Device& device) {
  static constinit std::mutex mutex;
  static auto& known = *new std::map<const Driver*, DriverQuirks>;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(&device.driver()); found != known.end()) return found->second;
  auto quirks = try_driver(device);
  if (quirks) known.emplace(&device.driver(), *quirks);
  return quirks;
}

}  // namespace xe::gpu
