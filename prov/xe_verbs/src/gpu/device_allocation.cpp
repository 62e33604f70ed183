#include "gpu/device_allocation.hpp"

#include <algorithm>

#include "gpu/driver.hpp"
#include "gpu/host_pages.hpp"
#include "util/settings.hpp"

namespace xe::gpu {
namespace {

struct Alias {
  Extent mapped;
  std::weak_ptr<DeviceAllocation> cached;
};

// Returns the first alias that starts after `address`.
auto alias_after(std::vector<Alias>& aliases, const void* address) {
  return std::upper_bound(
      aliases.begin(), aliases.end(), address,
      [](const void* a, const Alias& b) { return std::less<const void*>()(a, b.mapped.base); });
}

// The process's tables of its own allocations and of CPU aliases. A DeviceAllocation removes itself
// from both before its address or id can be used again.
struct Index {
  std::mutex mutex;
  // One import may be behind several DeviceAllocations.
  std::multimap<IdleCache::Key, std::weak_ptr<DeviceAllocation>> own;
  std::vector<Alias> aliases;  // By address.
};

Index& index() {
  static Index& instance = *new Index;
  return instance;
}

// Every thread searches its own copy of Index::aliases, with no lock. This version rises at each
// change, and tells a thread to copy them again.
constinit std::atomic<uint64_t> alias_version{0};

// It is set once the thread's copy is destroyed, since exit handlers may still send after that.
constinit thread_local bool thread_is_ending = false;

struct AliasCopy {
  ~AliasCopy() { thread_is_ending = true; }
  uint64_t version = 0;
  std::vector<Alias> aliases;
};

std::optional<Span> search(AliasCopy& copy, const void* address, size_t size) {
  if (copy.version != alias_version.load(std::memory_order_acquire)) {
    const std::lock_guard lock(index().mutex);
    copy.aliases = index().aliases;
    copy.version = alias_version;
  }
  const auto after = alias_after(copy.aliases, address);
  if (after == copy.aliases.begin()) return std::nullopt;
  const Alias& alias = after[-1];
  if (!alias.mapped.holds(address, 1)) return std::nullopt;
  auto cached = alias.cached.lock();
  if (!cached) return std::nullopt;
  std::byte* behind = cached->base() + (static_cast<const std::byte*>(address) - alias.mapped.base);
  return Span{behind, size, Kind::device, std::move(cached)};
}

}  // namespace

DeviceAllocation::~DeviceAllocation() {
  if (!own_key_ && !aliased_) return;
  const std::lock_guard lock(index().mutex);
  if (own_key_) {
    auto [entry, end] = index().own.equal_range(*own_key_);
    while (entry != end)
      entry = entry->second.expired() ? index().own.erase(entry) : std::next(entry);
  }
  if (aliased_) {
    index().aliases.erase(alias_after(index().aliases, mapping_->data()) - 1);
    ++alias_version;
  }
}

Result<std::shared_ptr<DeviceAllocation>> DeviceAllocation::own(
    std::shared_ptr<OwnedAllocation> allocation, Export exported) {
  Device& device = allocation->device();
  const auto answer = device.driver().query(allocation->address());
  if (!answer) return fail(answer);
  const auto address = reinterpret_cast<uintptr_t>(allocation->address());
  const IdleCache::Key key{&device.driver(),
                           answer->id == Driver::kAnyImport ? address : answer->id};
  auto cached =
      std::make_shared<DeviceAllocation>(&device, std::move(exported), std::move(allocation));
  cached->own_key_ = key;
  const std::lock_guard lock(index().mutex);
  index().own.emplace(key, cached);
  return cached;
}

std::shared_ptr<DeviceAllocation> DeviceAllocation::find_own(const IdleCache::Key& key) {
  const std::lock_guard lock(index().mutex);
  for (auto [entry, end] = index().own.equal_range(key); entry != end; ++entry) {
    if (auto cached = entry->second.lock()) return cached;
  }
  return nullptr;
}

std::optional<Span> DeviceAllocation::behind_alias(const void* address, size_t size) {
  if (alias_version.load(std::memory_order_relaxed) == 0) return std::nullopt;
  if (thread_is_ending) {
    AliasCopy fresh;
    return search(fresh, address, size);
  }
  thread_local AliasCopy copy;
  return search(copy, address, size);
}

// An allocation that was not exported keeps no memory allocated, so it is not worth a driver call.
bool DeviceAllocation::stale() const {
  if (!driver_id_ || !exported()) return false;
  const auto answer = device_->driver().query(base());
  return answer && !answer->names(*driver_id_);
}

const DeviceExtent& DeviceAllocation::mapping_at(const std::byte* address) const {
  return *std::partition_point(mappings_.begin(), mappings_.end(),
                               [&](const DeviceExtent& mapping) {
                                 return mapping.extent.base + mapping.extent.size <= address;
                               });
}

Result<int> DeviceAllocation::dmabuf() const {
  if (!exported()) return fail(export_.dmabuf);
  return export_.dmabuf->get();
}

Result<std::shared_ptr<void>> DeviceAllocation::attachment(const void* key, const Attach& make) {
  const std::lock_guard lock(attachments_mutex_);
  for (const auto& [known, attached] : attachments_) {
    if (known == key) return attached;
  }
  auto made = make();
  if (made) attachments_.emplace_back(key, *made);
  return made;
}

// Maps the dma-buf once, or records why it cannot be. DMA_BUF_IOCTL_SYNC is never used on the
// mapping, because xe answers it by moving the buffer to system memory.
void DeviceAllocation::map() {
  const std::lock_guard lock(mapping_mutex_);
  if (tried_mapping_) return;
  if (!exported()) {
    mapping_ = fail(export_.dmabuf);
  } else if (!cpu_only_ && !settings().cpu_mapping) {
    mapping_ = fail(FI_EOPNOTSUPP, "FI_XE_VERBS_CPU_MAPPING is off");
  } else if (!cpu_only_ && device_->info().integrated) {
    // The CPU would cache such a mapping, and not every integrated GPU snoops those caches.
    mapping_ = fail(FI_EOPNOTSUPP, "the GPU is integrated");
  } else if (!cpu_only_ && device_->info().small_bar()) {
    // mmap would succeed, and the first touch beyond the BAR would raise SIGBUS.
    mapping_ = fail(FI_EOPNOTSUPP, "the GPU's BAR is smaller than its memory");
  } else {
    mapping_ = Mapping::shared(export_.dmabuf->get(), size());
  }
  tried_mapping_.store(true, std::memory_order_release);
}

Result<std::byte*> DeviceAllocation::alias(const std::byte* address) {
  std::byte* mapped = on_cpu(address);
  if (mapped == nullptr) return fail(mapping_);
  if (aliased_) return mapped;
  const std::lock_guard lock(index().mutex);
  if (!aliased_) {
    index().aliases.insert(alias_after(index().aliases, mapping_->data()),
                           {{mapping_->data(), size()}, weak_from_this()});
    ++alias_version;
    HostPages::clear();
    aliased_ = true;
  }
  return mapped;
}

}  // namespace xe::gpu
