// Fills the pointer cache, and empties it whenever a Level Zero driver maps addresses.
#include "gpu/host_pages.hpp"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "common/bytes.hpp"
#include "gpu/driver.hpp"
#include "gpu/query_pointer.hpp"
#include "util/import_hook.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

namespace xe::gpu {
namespace {

// What this thread's last call of the hook has mapped.
constinit thread_local Extent last_mapped;

void* driver_mmap(void* at, size_t size, int protection, int flags, int fd, off_t offset) noexcept {
  void* mapped = ::mmap(at, size, protection, flags, fd, offset);
  last_mapped = {static_cast<std::byte*>(mapped), size};
  HostPages::clear();
  return mapped;
}

// Makes a reservation of virtual memory, to see that this driver's go through the hook.
bool reserves_through_hook(const Driver& driver) {
  constexpr size_t kSize = 2 * kMiB;
  // Some validation layers refuse a null hint.
  const auto hint = round_up(reinterpret_cast<uintptr_t>(&driver), kSize);
  void* reserved = nullptr;
  const auto result = XE_ZE_RESULT(zeVirtualMemReserve, driver.context,
                                   reinterpret_cast<void*>(hint), kSize, &reserved);
  if (result != ZE_RESULT_SUCCESS) return result == ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
  const bool is_gpu_address = reinterpret_cast<intptr_t>(reserved) < 0;
  const bool seen = is_gpu_address || last_mapped.holds(reserved, 1);
  (void)XE_ZE(zeVirtualMemFree, driver.context, reserved, kSize);
  return seen;
}

Status watch_drivers() {
  if (!present()) return {};
  if (!settings().pointer_cache) return fail(FI_EPERM, "FI_XE_VERBS_POINTER_CACHE is off");
  if (std::ranges::any_of(devices(), [](Device* device) { return device->info().integrated; })) {
    return fail(FI_ENOSYS, "an integrated GPU's memory may come from malloc");
  }
  if (!hook_import("zeGetMemProcAddrTable", "mmap", reinterpret_cast<void*>(&driver_mmap)) ||
      !std::ranges::all_of(drivers(),
                           [](Driver* driver) { return reserves_through_hook(*driver); })) {
    return fail(FI_ENOSYS, "the driver's reservations of addresses cannot be seen");
  }
  return {};
}

// Has the kernel read a word of the page. The call compares it, and wakes and moves no waiter.
bool is_readable(uintptr_t page_start) {
  const int saved = errno;
  const bool read =
      ::syscall(SYS_futex, page_start, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, page_start, 0) >= 0 ||
      errno == EAGAIN;
  errno = saved;
  return read;
}

}  // namespace

void HostPages::add(const void* address) {
  if (contains(address) || level_zero_gone.load(std::memory_order_relaxed)) return;
  static const bool is_usable =
      watch_drivers()
          .map_error([](const Error& why) { log_info("no pointer cache: {}", why.cause); })
          .has_value();
  // A reservation with nothing mapped in it also passes for host memory, but cannot be read.
  const uintptr_t page = page_of(address);
  if (is_usable && is_readable(page << kPageBits)) {
    slot_for(page).store(page, std::memory_order_relaxed);
  }
}

void HostPages::clear() {
  for (std::atomic<uintptr_t>& slot : slots_) slot.store(0, std::memory_order_relaxed);
}

}  // namespace xe::gpu
