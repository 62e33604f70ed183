#include "gpu/dmabuf_export.hpp"

#include <dirent.h>
#include <fcntl.h>

#include <map>

#include "common/values.hpp"
#include "gpu/driver_fd.hpp"
#include "util/async_thread.hpp"
#include "util/staging_reason.hpp"

namespace xe::gpu {
namespace {

struct Dmabuf {
  UniqueFd fd;
  size_t size;
  int drivers_fd;
};

Result<Dmabuf> open_dmabuf(Device& device, const DriverQuirks& quirks, const Extent& allocation) {
  DriverFd driver_fd(device.driver());
  if (auto taken = driver_fd.take(quirks.method, allocation.base); !taken) return fail(taken);
  auto fd = quirks.caller_closes ? UniqueFd(driver_fd.fd) : duplicate(driver_fd.fd);
  if (!fd) return fail(fd);

  if (!quirks.caller_closes) {
    // The driver closes its descriptor when any thread lets another device use the memory, and the
    // number may have gone to another file since.
    DriverFd again(device.driver());
    if (auto taken = again.take(quirks.method, allocation.base); !taken) return fail(taken);
    if (file_id(again.fd) != file_id(fd->get())) {
      return fail(FI_EBADF, StagingReason::dmabuf_closed);
    }
  }
  const auto size = dmabuf_size(fd->get());
  if (!size) return fail(size);
  return Dmabuf{std::move(*fd), *size, driver_fd.fd};
}

Result<std::map<int, FileId>> list_open_files() {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir("/proc/self/fd"), ::closedir);
  if (!folder) return fail_call("listing the open descriptors");
  std::map<int, FileId> files;
  while (const dirent* entry = ::readdir(folder.get())) {
    const auto fd = parse_number(entry->d_name);
    if (const auto file = fd ? file_id(static_cast<int>(*fd)) : std::nullopt) files[*fd] = *file;
  }
  return files;
}

// zePhysicalMemGetProperties gives the application the driver's descriptor and counts no reference,
// so our put closes it. A descriptor that was open before is therefore put back under its number.
// It is not used, since the application may have closed it and reused the number.
Result<Dmabuf> open_physical_dmabuf(Device& device, const DriverQuirks& quirks,
                                    const Extent& mapping) {
  const auto before = list_open_files();
  if (!before) return fail(before);
  Result<Dmabuf> dmabuf;
  with_async_blocked([&] {  // The async thread must not take the number meanwhile.
    dmabuf = open_dmabuf(device, quirks, mapping);
    if (!dmabuf) return;
    const auto earlier = before->find(dmabuf->drivers_fd);
    if (earlier == before->end() || earlier->second != file_id(dmabuf->fd.get())) return;
    UniqueFd restored(::fcntl(dmabuf->fd.get(), F_DUPFD_CLOEXEC, earlier->first));
    if (restored.get() == earlier->first) restored.release();
    dmabuf = fail(FI_EOPNOTSUPP, StagingReason::physical_memory_exported);
  });
  return dmabuf;
}

// Makes the Export for memory that is uncompressed and lies at the start of its dma-buf.
Export as_export(Result<Dmabuf> dmabuf, const Extent& allocation) {
  if (!dmabuf) return {allocation, fail(dmabuf)};
  if (dmabuf->size < allocation.size) {
    return {allocation, fail(FI_EOPNOTSUPP, StagingReason::split_over_tiles)};
  }
  return {{allocation.base, dmabuf->size}, std::move(dmabuf->fd)};
}

// Returns how many bytes beyond `edge`, in the direction of `step` (1 or -1), also have this id. It
// doubles the distance until it leaves the id, and then bisects.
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

// Returns the pool that an allocation was cut from, or else the allocation itself. The driver gives
// every byte of a pool the pool's id.
Result<Extent> pool_around(const Driver& driver, const Extent& allocation, uint64_t id) {
  const auto before = bytes_beyond(driver, allocation.base, -1, id);
  if (!before) return fail(before);
  const auto after = bytes_beyond(driver, allocation.base + allocation.size - 1, 1, id);
  if (!after) return fail(after);
  return Extent{allocation.base - *before, *before + allocation.size + *after};
}

// Finds out whether the allocation is compressed by asking the driver to map it to the host, which
// it refuses for compressed memory. This must come before any export, because newer drivers
// decompress what they export. That would wait for the GPU kernels that use the memory, and would
// not last: after an eviction the memory is compressed again, and nothing tells the provider.
Status check_uncompressed(const Device& device, const void* allocation) {
  if (!device.info().may_compress) return {};
  const Driver& driver = device.driver();
  if (driver.map_to_host == nullptr) {
    return fail(FI_EOPNOTSUPP, StagingReason::maybe_compressed);
  }
  void* mapped = nullptr;
  const auto result =
      call_driver(driver.map_to_host, driver.native_context, allocation, &mapped, nullptr);
  constexpr uint32_t kIncompatibleResource = 0x7fff0003;
  if (static_cast<uint32_t>(result) == kIncompatibleResource) {
    return fail(FI_EOPNOTSUPP, StagingReason::compressed);
  }
  return check_driver("zeIntelMemMapDeviceMemToHost", result);
}

}  // namespace

Export export_application_memory(Device& device, const Extent& allocation, uint64_t id) {
  const auto pool = pool_around(device.driver(), allocation, id);
  if (!pool) return {allocation, fail(pool)};
  if (auto uncompressed = check_uncompressed(device, allocation.base); !uncompressed)
    return {*pool, fail(uncompressed)};
  // A pool has one descriptor for all its users, and the driver miscounts them. After an export of
  // ours, a put or a neighbour's free would close the descriptor that the application was given.
  if (pool->size != allocation.size) {
    return {*pool, fail(FI_EOPNOTSUPP, StagingReason::pooled)};
  }
  const auto quirks = quirks_of(device);
  if (!quirks) return {allocation, fail(quirks)};
  // The descriptor would keep the memory allocated for ever. We cannot close it at the free, since
  // the application may have been given it too.
  if (quirks->never_closes) {
    return {allocation, fail(FI_EOPNOTSUPP, StagingReason::driver_leaks_exports)};
  }
  return as_export(open_dmabuf(device, *quirks, allocation), allocation);
}

// The driver never compresses physical memory. It must not be asked, for it would then keep a CPU
// mapping of that memory for ever.
Export export_virtual_mapping(Device& device, const Extent& mapping) {
  const auto quirks = quirks_of(device);
  if (!quirks) return {mapping, fail(quirks)};
  // Only a put closes a descriptor of physical memory, which could not be freed without that.
  if (quirks->driver_keeps_descriptor()) {
    return {mapping, fail(FI_EOPNOTSUPP, StagingReason::no_put_ipc_handle)};
  }
  // The dma-buf is the whole physical memory, and not every driver tells the mapping's offset.
  Export exported = as_export(open_physical_dmabuf(device, *quirks, mapping), mapping);
  if (exported.extent.size != mapping.size) {
    return {mapping, fail(FI_EOPNOTSUPP, StagingReason::partial_mapping)};
  }
  return exported;
}

Export export_own_memory(OwnedAllocation& allocation) {
  const Extent extent{allocation.address(), allocation.size()};
  const auto quirks = quirks_of(allocation.device());
  if (!quirks) return {extent, fail(quirks)};
  auto dmabuf = open_dmabuf(allocation.device(), *quirks, extent);
  if (dmabuf && quirks->never_closes) allocation.close_after_free(dmabuf->drivers_fd);
  return as_export(std::move(dmabuf), extent);
}

}  // namespace xe::gpu
