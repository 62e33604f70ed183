#include "mem/registration.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "gpu/backing.hpp"
#include "gpu/device.hpp"
#include "mem/host_cache.hpp"
#include "topo/kernel.hpp"
#include "topo/limits.hpp"
#include "topo/pci.hpp"

namespace xe::mem {
namespace {

uintptr_t page_start(const void* address) {
  return reinterpret_cast<uintptr_t>(address) & ~static_cast<uintptr_t>(::getpagesize() - 1);
}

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
  Result<Watch> expiry =
      Watch::every(std::min(settings().cache_idle, std::chrono::milliseconds(1000)),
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

// Where the gate is shut, every device message asks again; so a refusal stands for a second.
Status pass_gate(Registrar& nic, const gpu::Device* device) {
  thread_local struct {
    const Registrar* nic = nullptr;
    const gpu::Device* device = nullptr;
    Clock::time_point until;
    std::string cause;
  } refusal;
  if (refusal.nic != &nic || refusal.device != device || Clock::now() >= refusal.until) {
    const auto problem =
        check_device_registration(nic, device != nullptr ? device->info().pci_address : "");
    if (!problem) return {};
    refusal = {&nic, device, Clock::now() + std::chrono::seconds(1), problem->cause};
  }
  return Failure(Error{FI_EOPNOTSUPP, refusal.cause});
}

// The registration is itself the trial: nothing short of it shows that this NIC reaches this GPU.
Result<std::shared_ptr<void>> register_backing(Registrar& nic, gpu::Backing& backing) {
  if (const Status passed = pass_gate(nic, backing.device()); !passed) return fail(passed);
  const auto fd = backing.dmabuf();
  if (!fd) return fail(fd);
  const auto attempt = [&] {
    return nic.register_dmabuf(*fd, backing.size(), page_start(backing.base()));
  };
  auto region = attempt();
  if (!region && region.error().code == ENOMEM && shed_idle_registrations()) region = attempt();
  if (!region) return fail(region);
  return std::const_pointer_cast<Keys>(*region);
}

}  // namespace

Result<Region> register_span(Registrar& nic, const gpu::Span& memory, Access access) {
  if (memory.on_host()) return register_host(nic, memory, access);
  const auto attached =
      memory.backing->attachment(&nic, [&] { return register_backing(nic, *memory.backing); });
  if (!attached) return fail(attached);
  return Region(memory.backing, static_cast<const Keys*>(attached->get()));
}

uint64_t nic_address(const gpu::Span& memory) {
  if (memory.on_host()) return reinterpret_cast<uintptr_t>(memory.address);
  // A registration's address and its offset in the dma-buf, zero, must agree within a page.
  const std::byte* base = memory.backing->base();
  return page_start(base) + (memory.address - base);
}

topo::Check check_device_registration(Registrar& nic, const std::string& gpu_address) {
  if (settings().dmabuf == DmabufUse::never) {
    return topo::Problem{"FI_XE_VERBS_DMABUF=never", "unset FI_XE_VERBS_DMABUF"};
  }
  if (auto problem = topo::check_gpu_module()) return problem;
  if (auto problem = nic.check_dmabuf()) return problem;
  if (settings().dmabuf == DmabufUse::always) return {};
  static const topo::Kernel& kernel = *new topo::Kernel(topo::read_kernel());
  // Both modules are often loaded, and then the one that drives this GPU counts.
  const std::string bound = topo::pci_device(gpu_address).driver;
  return topo::check_dmabuf_stays_in_gpu(kernel, bound == "i915" ? bound : topo::gpu_module(),
                                         nic.driver());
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

}  // namespace xe::mem
