// Owns the process's registration cache, and chooses between it and the dma-buf MRs.
#include "mr/register_span.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>

#include "gpu/device_allocation.hpp"
#include "mr/dmabuf_mr.hpp"
#include "mr/registration_cache.hpp"
#include "topo/limits.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

namespace xe::mr {
namespace {

// Returns null, which turns caching off, if the settings say so or userfaultfd is unavailable.
std::unique_ptr<MemoryMonitor> start_monitor() {
  if (settings().host_cache_size == 0 || settings().host_cache_entries == 0) return nullptr;
  auto monitor = start_uffd_monitor();
  if (monitor) return std::move(*monitor);
  log_warn("host registrations are not cached: {}", monitor.error().cause);
  return nullptr;
}

// Host MRs get only half of the locked-memory limit. A message can be copied if it gets no MR, but
// a connection cannot do without its queues.
RegistrationCache::Limits host_limits() {
  constexpr uint64_t kChunk = 2 * kMiB;
  RegistrationCache::Limits limits{settings().host_cache_size, settings().host_cache_entries};
  if (topo::locked_memory_is_limited()) limits.locked = topo::locked_memory_limit() / 2;
  // Under a tight limit, chunks would crowd out the buffers that are in use.
  if (std::min(limits.bytes, limits.locked) >= 64 * kChunk) limits.chunk = kChunk;
  return limits;
}

struct ProcessCache {
  void expire() {
    cache.expire(settings().caches_expire ? Clock::now() - settings().cache_idle
                                          : Clock::time_point::min());
  }

  RegistrationCache cache{host_limits(), start_monitor()};
  // Runs at least once a second, so that pages which were unmapped while registered are soon
  // unpinned.
  Result<AsyncHandler> expiry = AsyncHandler::every(
      std::min(settings().cache_idle, std::chrono::milliseconds(1000)), [this] { expire(); });
};

// It is never destroyed, because an MrRef can outlive the static destructors.
constinit std::atomic<ProcessCache*> process_cache{nullptr};

// Installs fork handlers. The parent invalidates its cache: before Linux 5.12, its first write
// after a fork moves it off the pinned page. The child has neither the pins nor the monitor's
// thread, so it starts a new cache.
void install_fork_handlers() {
  const auto invalidate_all = [] {
    if (ProcessCache* current = process_cache) current->cache.invalidate_all();
  };
  ::pthread_atfork(invalidate_all, invalidate_all, [] { process_cache = nullptr; });
}

RegistrationCache& host_cache() {
  ProcessCache* current = process_cache;
  if (current != nullptr) return current->cache;
  static constinit std::once_flag once;
  std::call_once(once, install_fork_handlers);
  auto fresh = std::make_unique<ProcessCache>();
  if (process_cache.compare_exchange_strong(current, fresh.get())) current = fresh.release();
  return current->cache;
}

Result<MrRef> register_host(Registrar& nic, const gpu::Span& memory, Access access) {
  const Range range{page_start(memory.address),
                    page_start(memory.address + memory.size - 1) + ::getpagesize()};
  auto mr_ref = host_cache().acquire(nic, range, access);
  if (!mr_ref && is_out_of_locked_memory(mr_ref.error().code)) return out_of_locked_memory();
  return mr_ref;
}

}  // namespace

Result<MrRef> register_span(Registrar& nic, const gpu::Span& memory, Access access) {
  if (memory.on_host()) return register_host(nic, memory, access);
  return dmabuf_mr_cache().acquire(nic, memory.allocation);
}

uint64_t nic_address(const gpu::Span& memory) {
  if (memory.on_host()) return reinterpret_cast<uintptr_t>(memory.address);
  // The kernel requires an MR's address and its offset in the dma-buf, which is zero, to have the
  // same offset within a page.
  const std::byte* base = memory.allocation->base();
  return page_start(base) + (memory.address - base);
}

uintptr_t page_start(const void* address) {
  return reinterpret_cast<uintptr_t>(address) & ~static_cast<uintptr_t>(::getpagesize() - 1);
}

bool evict_idle_registrations() {
  ProcessCache* current = process_cache;
  return current != nullptr && current->cache.evict_idle();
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
