#include "gpu/locate.hpp"

#include <array>

#include "base/counters.hpp"
#include "gpu/driver.hpp"
#include "gpu/storage.hpp"

namespace xe::gpu {
namespace {

using Key = IdleCache::Key;

// The application's storage, by driver and id. The driver is asked for the id at every use, so an
// entry whose memory was freed is never found again.
IdleCache& cache() {
  static IdleCache& instance = *new IdleCache(IdleCache::users_limits());
  return instance;
}

// Set once the thread's Recent is destroyed: exit handlers still send.
constinit thread_local bool thread_is_ending = false;

// What this thread has used lately, so that a warm lookup takes no lock.
struct Recent {
  struct Slot {
    Key key{};
    std::weak_ptr<Storage> storage;
  };
  ~Recent() { thread_is_ending = true; }
  std::array<Slot, 16> slots;
};

std::shared_ptr<Storage> find_shared(const Key& key) {
  auto own = Storage::find_own(key);
  return own ? own : cache().find<Storage>(key);
}

struct Owner {
  Driver* driver = nullptr;  // Null for plain host memory.
  Driver::Answer answer;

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

Result<Owner> find_owner(const void* address) {
  if (address == nullptr || level_zero_gone.load(std::memory_order_relaxed)) return Owner{};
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

Export export_storage(const Owner& owner, Device& device, const Extent& allocation) {
  if (owner.kind() == Kind::shared_usm) {
    return {allocation, fail(FI_EOPNOTSUPP, "shared USM cannot be exported")};
  }
  Export exported = export_application_memory(device, allocation, owner.answer.id);
  // Idle entries hold descriptors, which may be what was missing.
  const auto short_of = [&](int code) { return exported.dmabuf.error().code == code; };
  if (!exported.dmabuf && (short_of(FI_EMFILE) || short_of(FI_ENOMEM)) &&
      cache().drop_idle([](const Cached&) { return true; })) {
    return export_application_memory(device, allocation, owner.answer.id);
  }
  return exported;
}

Result<std::shared_ptr<Storage>> find_or_export(const Owner& owner, const void* address,
                                                size_t size) {
  auto storage = find_shared(owner.key());
  if (storage && storage->extent().holds(address, size)) return storage;

  void* base = nullptr;
  size_t length = 0;
  if (auto got = XE_ZE(zeMemGetAddressRange, owner.driver->context, address, &base, &length);
      !got) {
    return fail(FI_EFAULT, "{} is not in a live device allocation ({})", address,
                got.error().cause);
  }
  const Extent allocation{static_cast<std::byte*>(base), length};
  if (!allocation.holds(address, size)) return overrun(address, size);

  // One thread exports; the others then find its result.
  static constinit std::mutex exporting;
  const std::lock_guard lock(exporting);
  storage = find_shared(owner.key());
  // Storage that cannot be exported serves every allocation with its id, wherever it lies.
  if (storage && (!storage->exported() || storage->extent().holds(address, size))) return storage;

  const auto device = owner.driver->device_for(owner.answer.device);
  if (!device) return fail(device);
  warn_of_late_mask();
  // Whatever lay at this address before has been freed.
  cache().drop_idle([&](const Cached& entry) {
    return static_cast<const Storage&>(entry).extent().overlaps(allocation);
  });
  Export exported = export_storage(owner, **device, allocation);
  const bool worth_keeping = exported.final();
  storage = std::make_shared<Storage>(*device, std::move(exported));
  if (storage->exported()) count(Counter::exports);
  if (worth_keeping) (void)cache().insert(owner.key(), storage);
  return storage;
}

Result<std::shared_ptr<Storage>> storage_for(const Owner& owner, const void* address, size_t size) {
  if (thread_is_ending) return find_or_export(owner, address, size);
  thread_local Recent recent;
  Recent::Slot& slot = recent.slots[owner.answer.id % recent.slots.size()];
  if (slot.key == owner.key()) {
    auto storage = slot.storage.lock();
    if (storage && storage->extent().holds(address, size)) {
      storage->touch();
      return storage;
    }
  }
  auto storage = find_or_export(owner, address, size);
  if (storage && (*storage)->final()) slot = {owner.key(), *storage};
  return storage;
}

// Level Zero's own view is the better one, since it knows of pools and compression.
bool describes(const Span& located, int fd) {
  if (located.on_host()) return located.kind == Kind::host_usm;
  const auto own = located.backing->dmabuf();
  return !own || file_id(*own) == file_id(fd);
}

}  // namespace

Result<Span> locate(const void* address, size_t size) {
  Span span = host_span(address, size);
  if (size == 0 || !present()) return span;
  if (auto behind = Storage::behind_alias(address, size)) {
    if (!Storage::of(*behind).extent().holds(behind->address, size)) return overrun(address, size);
    return std::move(*behind);
  }
  const auto owner = find_owner(address);
  if (!owner) return fail(owner);
  span.kind = owner->kind();
  if (owner->on_host()) return span;
  auto storage = storage_for(*owner, address, size);
  if (!storage) return fail(storage);
  span.backing = std::move(*storage);
  return span;
}

Result<Pointer> classify(const void* address) {
  if (const auto behind = Storage::behind_alias(address, 1)) {
    return Pointer{Kind::device, behind->backing->device()};
  }
  const auto owner = find_owner(address);
  if (!owner) return fail(owner);
  if (owner->on_host()) return Pointer{owner->kind(), nullptr};
  const auto device = owner->driver->device_for(owner->answer.device);
  if (!device) return fail(device);
  return Pointer{owner->kind(), *device};
}

Result<Span> adopt_dmabuf(int fd, const void* base, uint64_t offset, size_t size) {
  const auto length = dmabuf_size(fd);
  if (!length) return fail(length);
  const Extent extent{static_cast<std::byte*>(const_cast<void*>(base)), *length};
  auto* address = reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(base) + offset);
  if (auto located = locate(address, size); located && describes(*located, fd)) return located;
  if (!extent.holds(address, size)) {
    return fail(FI_EINVAL, "{} bytes at offset {} lie outside the dma-buf of {} bytes", size,
                offset, *length);
  }

  auto copy = duplicate(fd);
  if (!copy) return fail(copy);
  Device* device = present() ? devices().front() : nullptr;
  std::unique_ptr<Allocation> allocation;
  if (device != nullptr) {
    if (auto imported = Allocation::import(*device, fd)) allocation = std::move(*imported);
  }
  const bool cpu_only = allocation == nullptr;
  auto storage =
      std::make_shared<Storage>(device, Export{extent, std::move(copy)}, std::move(allocation));
  storage->mark_foreign();
  if (cpu_only) storage->leave_to_cpu();
  return Span{address, size, Kind::device, std::move(storage)};
}

}  // namespace xe::gpu
