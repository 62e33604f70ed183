#include "mr/registration.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>

#include "gpu/device_allocation.hpp"
#include "mr/device_registry.hpp"
#include "mr/host_cache.hpp"
#include "topo/limits.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

namespace xe::mr {
namespace {

std::unique_ptr<Watcher> start_watcher() {
  if (settings().host_cache_size == 0 || settings().cache_entries == 0) return nullptr;
  auto watcher = watch_unmaps();
  if (watcher) return std::move(*watcher);
  log_warn("host registrations are not cached: {}", watcher.error().cause);
  return nullptr;
}

// A transfer can do without a registration, and a connection cannot do without its queues. So
// transfers get half of a limit on locked memory.
HostCache::Limits host_limits() {
  return {settings().host_cache_size, settings().cache_entries,
          topo::locked_memory_is_limited() ? topo::locked_memory_limit() / 2 : UINT64_MAX};
}

struct ProcessCache {
  HostCache cache{host_limits(), start_watcher()};
  // Often enough that pages which were unmapped while registered are soon given back.
  Result<AsyncHandler> expiry =
      AsyncHandler::every(std::min(settings().cache_idle, std::chrono::milliseconds(1000)),
                          [this] { cache.expire(Clock::now() - settings().cache_idle); });
};

// Never destroyed, since regions outlive static destructors.
constinit std::atomic<ProcessCache*> process_cache{nullptr};

// Before Linux 5.12, a parent's first write after fork moves it off the page that is pinned. The
// child has neither the pins nor the watcher's thread, and starts afresh.
void follow_forks() {
  const auto distrust = [] {
    if (ProcessCache* current = process_cache) current->cache.distrust();
  };
  ::pthread_atfork(distrust, distrust, [] { process_cache = nullptr; });
}

HostCache& host_cache() {
  ProcessCache* current = process_cache;
  if (current != nullptr) return current->cache;
  static constinit std::once_flag once;
  std::call_once(once, follow_forks);
  auto fresh = std::make_unique<ProcessCache>();
  if (process_cache.compare_exchange_strong(current, fresh.get())) current = fresh.release();
  return current->cache;
}

Result<Region> register_host(Registrar& nic, const gpu::Span& memory, Access access) {
  const Range range{page_start(memory.address),
                    page_start(memory.address + memory.size - 1) + ::getpagesize()};
  auto region = host_cache().acquire(nic, range, access);
  if (!region && is_out_of_locked_memory(region.error().code)) return out_of_locked_memory();
  return region;
}

}  // namespace

Result<Region> register_span(Registrar& nic, const gpu::Span& memory, Access access) {
  if (memory.on_host()) return register_host(nic, memory, access);
  return device_registry().acquire(nic, memory.allocation);
}

uint64_t nic_address(const gpu::Span& memory) {
  if (memory.on_host()) return reinterpret_cast<uintptr_t>(memory.address);
  // A registration's address and its offset in the dma-buf, zero, must agree within a page.
  const std::byte* base = memory.allocation->base();
  return page_start(base) + (memory.address - base);
}

uintptr_t page_start(const void* address) {
  return reinterpret_cast<uintptr_t>(address) & ~static_cast<uintptr_t>(::getpagesize() - 1);
}

bool shed_idle_registrations() {
  ProcessCache* current = process_cache;
  return current != nullptr && current->cache.shed();
}

bool holds_host_registrations() {
  ProcessCache* current = process_cache;
  return current != nullptr && current->cache.locked_bytes() > 0;
}

Failure out_of_locked_memory() {
  const topo::Problem problem = topo::locked_memory_exhausted();
  return fail(FI_ENOMEM, "{}: {}", problem.cause, problem.fix);
}

}  // namespace xe::mr
