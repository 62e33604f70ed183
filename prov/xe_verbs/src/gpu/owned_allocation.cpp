#include "gpu/owned_allocation.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "gpu/application_list.hpp"
#include "gpu/driver.hpp"
#include "gpu/postponed_frees.hpp"
#include "util/exceptions.hpp"

namespace xe::gpu {

std::optional<FileId> file_id(int fd) {
  struct stat status {};
  if (::fstat(fd, &status) != 0) return std::nullopt;
  return FileId{status.st_dev, status.st_ino};
}

Result<UniqueFd> duplicate(int fd) {
  UniqueFd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) return fail_call("duplicating a dma-buf descriptor");
  return copy;
}

Result<size_t> dmabuf_size(int fd) {
  const off_t size = ::lseek(fd, 0, SEEK_END);
  if (size < 0) return fail_call("measuring a dma-buf");
  return static_cast<size_t>(size);
}

Result<std::unique_ptr<OwnedAllocation>> OwnedAllocation::exportable(Device& device, size_t size) {
  auto allocation = std::make_unique<OwnedAllocation>(device.first_tile(), size);
  auto relaxed = described<ze_relaxed_allocation_limits_exp_desc_t>(
      ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC);
  relaxed.flags = ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE;
  const bool huge = size > allocation->device().info().largest_allocation;
  auto uncompressed = described<ze_memory_compression_hints_ext_desc_t>(
      ZE_STRUCTURE_TYPE_MEMORY_COMPRESSION_HINTS_EXT_DESC, huge ? &relaxed : nullptr);
  uncompressed.flags = ZE_MEMORY_COMPRESSION_HINTS_EXT_FLAG_UNCOMPRESSED;
  auto exported = described<ze_external_memory_export_desc_t>(
      ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC, &uncompressed);
  exported.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
  if (auto allocated = allocation->allocate(&exported); !allocated) return fail(allocated);
  return allocation;
}

// This avoids zeMemOpenIpcHandle, whose newer forms need ptrace rights and cache by the exporter's
// descriptor number.
Result<std::unique_ptr<OwnedAllocation>> OwnedAllocation::import(Device& device, int dmabuf) {
  const auto size = dmabuf_size(dmabuf);
  if (!size) return fail(size);
  auto lent = duplicate(dmabuf);
  if (!lent) return fail(lent);
  auto allocation = std::make_unique<OwnedAllocation>(device, *size);
  allocation->close_after_free(lent->release());

  auto imported =
      described<ze_external_memory_import_fd_t>(ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
  imported.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
  imported.fd = allocation->driver_fd_.get();
  const Status allocated = allocation->allocate(&imported);
  allocation->forget_fd_if_closed();
  if (allocated) return allocation;
  return fail(allocated.error().code, "the GPU cannot import the dma-buf ({})",
              allocated.error().cause);
}

OwnedAllocation::~OwnedAllocation() {
  if (address_ != nullptr && ApplicationList::any_is_open()) {
    catch_to_errno([this] {
      const auto heir = std::make_shared<OwnedAllocation>(device_, size_);
      heir->address_ = std::exchange(address_, nullptr);
      heir->driver_fd_ = std::move(driver_fd_);
      heir->driver_file_ = driver_file_;
      free_between_list_waits([heir] { static_cast<void>(heir->free()); });
      return 0;
    });
  }
  if (address_ != nullptr) XE_ZE_RESULT(zeMemFree, device_.driver().context, address_);
  forget_fd_if_closed();
}

Status OwnedAllocation::free() {
  return XE_ZE(zeMemFree, device_.driver().context, std::exchange(address_, nullptr));
}

void OwnedAllocation::close_after_free(int fd) {
  driver_fd_ = UniqueFd(fd);
  driver_file_ = file_id(fd);
}

Status OwnedAllocation::allocate(void* extension) {
  const auto description =
      described<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC, extension);
  void* address = nullptr;
  auto allocated = XE_ZE(zeMemAllocDevice, device_.driver().context, &description, size_, 0,
                         handle_of(device_), &address);
  if (allocated) address_ = address;
  return allocated;
}

void OwnedAllocation::forget_fd_if_closed() {
  if (driver_fd_ && file_id(driver_fd_.get()) != driver_file_) driver_fd_.release();
}

}  // namespace xe::gpu
