// The C library's calls that the driver takes over when it is preloaded.
#include <dlfcn.h>
#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdarg>

#include "core/settings.hpp"
#include "core/state.hpp"
#include "memory/files.hpp"
#include "memory/watch.hpp"

namespace xe::sim {
namespace {

bool is_device_file(int fd) {
  const auto label = label_of(fd);
  return label && label->on_device;
}

void* trap_mmap(void* at, size_t size, int protection, int flags, int fd, off_t offset) {
  const bool of_device = fd >= 0 && !(flags & MAP_ANONYMOUS) && is_device_file(fd);
  if (of_device && (settings().refuse_mappings || offset + size > size_of_file(fd))) {
    errno = EINVAL;
    return MAP_FAILED;
  }
  if (flags & MAP_FIXED) forget_mappings(at, size);
  void* mapped =
      system_mmap(at, size, protection, of_device ? flags & ~MAP_POPULATE : flags, fd, offset);
  if (of_device && mapped != MAP_FAILED) watch_mapping(mapped, size);
  return mapped;
}

}  // namespace
}  // namespace xe::sim

XE_SIM_EXPORT void* mmap(void* at, size_t size, int protection, int flags, int fd,
                         off_t offset) noexcept {
  return xe::sim::trap_mmap(at, size, protection, flags, fd, offset);
}

XE_SIM_EXPORT void* mmap64(void* at, size_t size, int protection, int flags, int fd,
                           off64_t offset) noexcept __attribute__((alias("mmap")));

XE_SIM_EXPORT int munmap(void* at, size_t size) noexcept {
  xe::sim::forget_mappings(at, size);
  return xe::sim::system_munmap(at, size);
}

XE_SIM_EXPORT int ioctl(int fd, unsigned long request, ...) noexcept {
  static auto* const next = reinterpret_cast<decltype(&ioctl)>(dlsym(RTLD_NEXT, "ioctl"));
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (request != DMA_BUF_IOCTL_SYNC || !xe::sim::is_device_file(fd)) {
    return next(fd, request, argument);
  }
  if (static_cast<dma_buf_sync*>(argument)->flags & DMA_BUF_SYNC_READ) {
    xe::sim::violation("a dma-buf read sync makes xe move the buffer to system memory");
  }
  return 0;
}
