#include "gpu/query_pointer.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <array>

#include "gpu/buffer.hpp"
#include "gpu/device_allocation.hpp"
#include "gpu/dmabuf_import.hpp"
#include "gpu/driver.hpp"
#include "gpu/driver_fd.hpp"
#include "gpu/host_pages.hpp"
#include "gpu/revocation.hpp"
#include "gpu/virtual_memory.hpp"
#include "util/counters.hpp"
#include "util/staging_reason.hpp"

namespace xe::gpu {
namespace {

using Key = IdleCache::Key;

constexpr Extent kAllAddresses{nullptr, SIZE_MAX};

// The cache of the application's allocations, by driver and id. The driver is asked for the id at
// every use, so an entry whose memory was freed is never found again.
IdleCache& cache() {
  static IdleCache& instance = *new IdleCache(IdleCache::users_limits());
  return instance;
}

// It is set once the thread's ThreadCache is destroyed, since exit handlers may still send after
// that.
constinit thread_local bool thread_is_ending = false;

// The allocations that this thread has used lately, so that a warm lookup takes no lock.
struct ThreadCache {
  struct Slot {
    Key key{};
    std::weak_ptr<DeviceAllocation> cached;
  };
  ~ThreadCache() { thread_is_ending = true; }
  std::array<Slot, 16> slots;
};

// Looks in the process-wide tables. The address is checked too, since some drivers give two
// allocations one id.
std::shared_ptr<DeviceAllocation> find_shared(const Key& key, const void* address) {
  auto cached = DeviceAllocation::find_own(key);
  if (!cached || !cached->extent().holds(address, 1)) cached = cache().find<DeviceAllocation>(key);
  return cached && cached->extent().holds(address, 1) ? cached : nullptr;
}

struct Owner {
  Driver* driver = nullptr;  // It is null for ordinary host memory.
  Driver::Properties answer;

  Key key() const { return {driver, answer.id}; }
  bool on_host() const { return kind() <= Kind::host_usm; }
  Kind kind() const {
    switch (answer.type) {
      case ZE_MEMORY_TYPE_DEVICE:
        return Kind::device;
      case ZE_MEMORY_TYPE_SHARED:
        return Kind::shared_usm;
      default:
        return driver != nullptr ? Kind::host_usm : Kind::host;
    }
  }
};

// With no driver left to ask, only the kernel can tell host memory from a device's.
[[gnu::cold]] Result<Owner> owner_during_exit(const void* address) {
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{const_cast<void*>(address), 1};
  if (::process_vm_readv(::gettid(), &to, 1, &from, 1, 0) == 1 || errno != EFAULT) return Owner{};
  return fail(FI_EFAULT,
              "{} is not host memory, and Level Zero has shut down because the process is exiting",
              address);
}

Result<Owner> find_owner(const void* address) {
  if (address == nullptr) return Owner{};
  if (level_zero_gone.load(std::memory_order_relaxed)) return owner_during_exit(address);
  for (Driver* driver : drivers()) {
    const auto answer = driver->query(address);
    if (!answer) return fail(answer);
    if (answer->type != ZE_MEMORY_TYPE_UNKNOWN) return Owner{driver, *answer};
  }
  return Owner{};
}

Failure overrun(const void* address, size_t size) {
  return fail(FI_EFAULT, "{} bytes at {} run past the end of their device allocation", size,
              address);
}

// Drops the freed allocations in a range. The async thread's lock keeps other threads from being
// part-way through the same, so on return every dropped entry has been revoked.
void drop_stale_within(const Extent& range) {
  with_async_blocked([&] {
    cache().drop([&](const Key&, const Cached& entry) {
      return static_cast<const DeviceAllocation&>(entry).extent().overlaps(range) && entry.stale();
    });
  });
}

Export export_allocation(const Owner& owner, Device& device, const Extent& allocation,
                         bool is_virtual) {
  if (owner.kind() == Kind::shared_usm) {
    return {allocation, fail(FI_EOPNOTSUPP, StagingReason::shared_usm)};
  }
  const auto attempt = [&] {
    return is_virtual ? export_virtual_mapping(device, allocation)
                      : export_application_memory(device, allocation, owner.answer.id);
  };
  Export exported = attempt();
  // Idle entries hold descriptors, which may be what was missing.
  const auto short_of = [&](int code) { return exported.dmabuf.error().code == code; };
  if (!exported.dmabuf && (short_of(FI_EMFILE) || short_of(FI_ENOMEM)) && cache().drop_idle()) {
    return attempt();
  }
  return exported;
}

// Handles an import that has Driver::kAnyImport for its id. It is neither exported nor cached,
// since nothing would tell it from a later import at its address.
Result<std::shared_ptr<DeviceAllocation>> import_without_id(const Owner& owner,
                                                            const Extent& allocation) {
  if (auto own = DeviceAllocation::find_own(
          {owner.driver, reinterpret_cast<uintptr_t>(allocation.base)})) {
    return own;
  }
  const auto device = owner.driver->device_for(owner.answer.device);
  if (!device) return fail(device);
  return std::make_shared<DeviceAllocation>(
      *device, Export{allocation, fail(FI_ENOKEY, StagingReason::import_has_no_id)});
}

// Returns the allocation of the range's first byte. The range may run past its end only if it is
// virtual.
Result<std::shared_ptr<DeviceAllocation>> find_or_export(const Owner& owner, const void* address,
                                                         size_t size) {
  auto cached = find_shared(owner.key(), address);
  if (cached && (cached->extent().holds(address, size) || cached->is_virtual())) return cached;

  const auto allocation = owner.driver->allocation_at(address);
  if (!allocation) return fail(allocation);
  const auto is_virtual = is_virtual_mapping(*owner.driver, *allocation);
  if (!is_virtual) return fail(is_virtual);
  if (!*is_virtual && !allocation->holds(address, size)) return overrun(address, size);
  if (owner.answer.id == Driver::kAnyImport) return import_without_id(owner, *allocation);

  // Importers may lag by one export and no more, which bounds the freed memory that they keep.
  await_revocations();

  // One thread exports; the others then find its result.
  static constinit std::mutex exporting;
  const std::lock_guard lock(exporting);
  cached = find_shared(owner.key(), address);
  if (cached && cached->extent().holds(allocation->base, allocation->size)) return cached;

  const auto device = owner.driver->device_for(owner.answer.device);
  if (!device) return fail(device);
  warn_of_late_mask();
  // What the caches keep of freed memory is then never more than was live at one time.
  drop_stale_within(kAllAddresses);
  Export exported = export_allocation(owner, **device, *allocation, *is_virtual);
  // Where ids repeat, one more allocation ensures that nothing which later takes this address has
  // this id.
  const bool worth_keeping =
      exported.final() && (!owner.driver->repeats_ids() || allocate_host_usm(*owner.driver, 1));
  cached = std::make_shared<DeviceAllocation>(*device, std::move(exported));
  cached->set_driver_id(owner.answer.id);
  if (*is_virtual) cached->set_virtual();
  if (cached->exported()) count(Counter::exports);
  if (worth_keeping) (void)cache().insert(owner.key(), cached);
  return cached;
}

Result<std::shared_ptr<DeviceAllocation>> allocation_for(const Owner& owner, const void* address,
                                                         size_t size) {
  if (thread_is_ending) return find_or_export(owner, address, size);
  thread_local ThreadCache thread_cache;
  ThreadCache::Slot& slot = thread_cache.slots[owner.answer.id % thread_cache.slots.size()];
  if (slot.key == owner.key()) {
    auto cached = slot.cached.lock();
    if (cached && cached->extent().holds(address, size)) {
      cached->touch();
      return cached;
    }
  }
  auto cached = find_or_export(owner, address, size);
  if (cached && (*cached)->final()) slot = {owner.key(), *cached};
  return cached;
}

// Whether Level Zero knows the memory behind an adopted dma-buf. Its view is then the better one,
// since it knows of pools and compression.
bool describes(const Span& located, int fd) {
  if (located.on_host()) return located.kind == Kind::host_usm;
  const auto own = located.allocation->dmabuf();
  return !own || file_id(*own) == file_id(fd);
}

// An adopted dma-buf may be one of this process's own allocations. Drivers before 23.09 would close
// that allocation's kernel handle with the import. They are told by how they treat descriptors.
bool may_import_own_buffer(Device& device) {
  const auto quirks = quirks_of(device);
  return quirks && !quirks->never_closes && !quirks->caller_closes;
}

}  // namespace

Result<Span> query_pointer(const void* address, size_t size) {
  Span span = host_span(address, size);
  if (size == 0 || !present()) return span;
  if (auto behind = DeviceAllocation::behind_alias(address, size)) {
    if (!behind->allocation->extent().holds(behind->address, size)) return overrun(address, size);
    return std::move(*behind);
  }
  const auto owner = find_owner(address);
  if (!owner) return fail(owner);
  span.kind = owner->kind();
  if (owner->on_host()) return span;
  auto cached = allocation_for(*owner, address, size);
  if (cached && (*cached)->is_virtual() && !(*cached)->extent().holds(address, size)) {
    cached = join_mappings(*owner->driver, {span.address, size});
  }
  if (!cached) return fail(cached);
  span.allocation = std::move(*cached);
  return span;
}

Span first_mapping(Span memory) {
  if (memory.on_host() || !memory.allocation->spans_mappings()) return memory;
  const Extent& mapping = memory.allocation->mapping_at(memory.address).extent;
  memory.size = std::min(memory.size, mapping.remaining(memory.address));
  // If that fails the bytes can still be copied, as from any memory that has no dma-buf.
  auto located = query_pointer(memory.address, memory.size);
  return located && !located->on_host() ? std::move(*located) : memory;
}

void release_freed(const void* address, size_t size) {
  drop_stale_within({static_cast<std::byte*>(const_cast<void*>(address)), size});
  await_revocations();
}

Result<Pointer> classify(const void* address) {
  if (const auto behind = DeviceAllocation::behind_alias(address, 1)) {
    return Pointer{Kind::device, behind->allocation->device()};
  }
  const auto owner = find_owner(address);
  if (!owner) return fail(owner);
  if (owner->on_host()) {
    HostPages::add(address);
    return Pointer{owner->kind(), nullptr};
  }
  const auto device = owner->driver->device_for(owner->answer.device);
  if (!device) return fail(device);
  return Pointer{owner->kind(), *device};
}

Result<size_t> size_in_allocation(const void* address, size_t limit) {
  if (const auto behind = DeviceAllocation::behind_alias(address, 1)) {
    return std::min(limit, behind->allocation->extent().remaining(behind->address));
  }
  const auto owner = find_owner(address);
  if (!owner) return fail(owner);
  if (owner->on_host()) return fail(FI_EINVAL, "{} is not device memory", address);
  const auto allocation = owner->driver->allocation_at(address);
  if (!allocation) return fail(allocation);
  const Extent range{static_cast<std::byte*>(const_cast<void*>(address)), limit};
  const bool whole = allocation->holds(address, limit) ||
                     (is_virtual_mapping(*owner->driver, *allocation).value_or(false) &&
                      join_mappings(*owner->driver, range));
  return whole ? limit : allocation->remaining(range.base);
}

Result<Span> adopt_dmabuf(int fd, const void* base, uint64_t offset, size_t size) {
  const auto length = dmabuf_size(fd);
  if (!length) return fail(length);
  const Extent extent{static_cast<std::byte*>(const_cast<void*>(base)), *length};
  auto* address = reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(base) + offset);
  if (auto located = query_pointer(address, size); located && describes(*located, fd))
    return located;
  if (!extent.holds(address, size)) {
    return fail(FI_EINVAL, "{} bytes at offset {} lie outside the dma-buf of {} bytes", size,
                offset, *length);
  }

  auto copy = duplicate(fd);
  if (!copy) return fail(copy);
  Device* device = present() ? devices().front() : nullptr;
  std::shared_ptr<OwnedAllocation> allocation;
  if (device != nullptr && may_import_own_buffer(*device)) {
    if (auto imported = import_dmabuf(*device, fd)) allocation = std::move(*imported);
  }
  const bool cpu_only = allocation == nullptr;
  auto cached = std::make_shared<DeviceAllocation>(device, Export{extent, std::move(copy)},
                                                   std::move(allocation));
  cached->mark_foreign();
  if (cpu_only) cached->leave_to_cpu();
  return Span{address, size, Kind::device, std::move(cached)};
}

}  // namespace xe::gpu
