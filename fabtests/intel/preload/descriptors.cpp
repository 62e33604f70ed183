// The calls on render nodes, on dma-bufs, and on mappings of either.
#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstdarg>
#include <span>

#include "core/settings.hpp"
#include "memory/files.hpp"
#include "memory/pinning.hpp"
#include "memory/watch.hpp"
#include "preload/nodes.hpp"
#include "preload/trap.hpp"

namespace xe::intel {
namespace {

// Turns exceptions into what a system call returns.
template <class Result, class Call>
Result as_system_call(Result failure, const Call& call) noexcept {
  try {
    return call();
  } catch (const Errno& error) {
    errno = error.code;
  } catch (...) {
    errno = ENOMEM;
  }
  return failure;
}

bool is_device_dmabuf(int fd) { return sim::label_of(fd).value_or(sim::Label{}).on_device; }

void* map_device_dmabuf(void* at, size_t size, int protection, int flags, int fd, off_t offset) {
  require(!sim::settings().refuse_mappings && offset + size <= sim::size_of_file(fd), EINVAL);
  // Pages that are there from the start would count as touched.
  void* const mapped = sim::system_mmap(at, size, protection, flags & ~MAP_POPULATE, fd, offset);
  if (mapped != MAP_FAILED) sim::watch_mapping(mapped, size);
  return mapped;
}

void* map(void* at, size_t size, int protection, int flags, int fd, off_t offset) {
  if ((flags & MAP_FIXED) != 0) sim::forget_mappings(at, size);
  if (fd >= 0 && (flags & MAP_ANONYMOUS) == 0) {
    if (RenderNode* node = node_of(fd)) return node->mmap(at, size, protection, flags, offset);
    if (is_device_dmabuf(fd)) return map_device_dmabuf(at, size, protection, flags, fd, offset);
  }
  return sim::system_mmap(at, size, protection, flags, fd, offset);
}

// Only the other process's pages are pinned.
void require_pinnable(pid_t process, std::span<const iovec> ranges, bool for_writing) {
  for (const iovec& range : ranges) {
    require(can_pin(process, address_of(range.iov_base), range.iov_len, for_writing), EFAULT);
  }
}

}  // namespace

XE_TRAP(int, ioctl, (int fd, unsigned long request, ...)) {
  va_list rest;
  va_start(rest, request);
  void* const argument = va_arg(rest, void*);
  va_end(rest);
  return as_system_call(-1, [&] {
    if (RenderNode* node = node_of(fd)) {
      require(_IOC_TYPE(request) == uapi::kIoctlType, ENOTTY);
      node->ioctl(_IOC_NR(request), argument);
      return 0;
    }
    if (request != DMA_BUF_IOCTL_SYNC || !is_device_dmabuf(fd)) {
      return XE_NEXT(ioctl)(fd, request, argument);
    }
    if ((as<dma_buf_sync>(argument).flags & DMA_BUF_SYNC_READ) != 0) {
      sim::violation("a dma-buf read sync asks the kernel to move the buffer to system memory");
    }
    return 0;
  });
}

XE_TRAP(int, close, (int fd)) {
  close_node(fd);
  return XE_NEXT(close)(fd);
}

XE_TRAP(int, fstat, (int fd, struct stat* status)) {
  const int result = XE_NEXT(fstat)(fd, status);
  if (const RenderNode* node = result == 0 ? node_of(fd) : nullptr) {
    status->st_mode = S_IFCHR | DEFFILEMODE;
    status->st_rdev = makedev(uapi::kDrmMajor, uapi::kFirstRenderMinor + node->card());
  }
  return result;
}

XE_TRAP(void*, mmap, (void* at, size_t size, int protection, int flags, int fd, off_t offset)) {
  return as_system_call(MAP_FAILED, [&] { return map(at, size, protection, flags, fd, offset); });
}

XE_TRAP(void*, mmap64, (void* at, size_t size, int protection, int flags, int fd, off_t offset)) {
  return as_system_call(MAP_FAILED, [&] { return map(at, size, protection, flags, fd, offset); });
}

XE_TRAP(int, munmap, (void* at, size_t size)) {
  return as_system_call(-1, [&] {
    sim::forget_mappings(at, size);
    return sim::system_munmap(at, size);
  });
}

#define XE_TRAP_CROSS_MEMORY(name, for_writing)                                                   \
  XE_TRAP(ssize_t, name,                                                                          \
          (pid_t process, const iovec* local, size_t locals, const iovec* remote, size_t remotes, \
           unsigned long flags)) {                                                                \
    return as_system_call(ssize_t{-1}, [&] {                                                      \
      require_pinnable(process, {remote, remotes}, for_writing);                                  \
      return XE_NEXT(name)(process, local, locals, remote, remotes, flags);                       \
    });                                                                                           \
  }

XE_TRAP_CROSS_MEMORY(process_vm_readv, false)
XE_TRAP_CROSS_MEMORY(process_vm_writev, true)

}  // namespace xe::intel
