// A page of a shared mapping has a page-table entry only once it has been touched. So counting is
// reading the entries and dropping them again: it needs no signal handler, and sees every kind of
// access, the kernel's included.
#include "memory/watch.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>

#include "core/settings.hpp"
#include "core/state.hpp"
#include "memory/files.hpp"

namespace xe::sim {
namespace {

struct Watched {
  std::mutex lock;
  std::map<uint64_t, uint64_t> ends;  // By first address.
};

// Lets munmap skip the lock, and any allocation, in a process that maps no device memory.
constinit std::atomic<bool> watching = false;

void count_range(uint64_t begin, uint64_t end) {
  constexpr uint64_t kPresent = 1ULL << 63;
  const UniqueFd pagemap(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  // Pages that cannot be looked up count as touched: a zero must be believable.
  std::vector<uint64_t> entries((end - begin) / kPage, kPresent);
  std::ignore = pread(pagemap.get(), entries.data(), entries.size() * sizeof entries[0],
                      begin / kPage * sizeof entries[0]);
  const auto touched = std::count_if(entries.begin(), entries.end(),
                                     [](uint64_t entry) { return entry & kPresent; });
  counts().mapped_bytes += touched * kPage;
  if (touched > 0) madvise(pointer_to(begin), end - begin, MADV_DONTNEED);
}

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

void watch_mapping(void* at, size_t size) {
  auto& watched = the<Watched>();
  const std::lock_guard held(watched.lock);
  watched.ends[address_of(at)] = address_of(at) + round_up(size, kPage);
  watching = true;
  ++counts().mappings;
  counts().live_mappings = watched.ends.size();
}

void forget_mappings(void* at, size_t size) {
  if (!watching) return;
  auto& watched = the<Watched>();
  const std::lock_guard held(watched.lock);
  const uint64_t from = address_of(at);
  const uint64_t to = from + round_up(size, kPage);
  for (auto next = watched.ends.begin(); next != watched.ends.end() && next->first < to;) {
    const auto [begin, end] = *next;
    if (end <= from) {
      ++next;
      continue;
    }
    count_range(std::max(begin, from), std::min(end, to));
    next = watched.ends.erase(next);
    if (begin < from) watched.ends[begin] = from;
    if (end > to) watched.ends[to] = end;
  }
  counts().live_mappings = watched.ends.size();
}

void count_touched_pages() {
  auto& watched = the<Watched>();
  const std::lock_guard held(watched.lock);
  for (const auto& [begin, end] : watched.ends) count_range(begin, end);
}

bool is_preloaded() { return dlsym(dlopen(nullptr, RTLD_LAZY), XE_SIM_CONTROL) != nullptr; }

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
