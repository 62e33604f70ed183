#include "memory/heap.hpp"

#include <algorithm>
#include <deque>
#include <optional>

#include "memory/files.hpp"

namespace xe::sim {
namespace {

constexpr size_t kDevicePage = 64 * kKiB;
constexpr size_t kMaxPooled = 2 * kMiB;
constexpr size_t kMaxRecycled = 256 * kMiB;
constexpr size_t kCacheCapacity = 512 * kMiB;
constexpr size_t kCacheEntries = 64;  // Each holds a descriptor, which it would not on hardware.

using StoragePtr = std::shared_ptr<Storage>;

struct Heap {
  std::map<uint64_t, StoragePtr> by_base;
  std::vector<std::weak_ptr<Storage>> physical;
  std::deque<StoragePtr> cache;  // Freed, oldest first.
  size_t cached_bytes = 0;
  uint32_t last_id = 0;
};

// The lowest free address, so that addresses come back as they do on hardware.
uint64_t free_address(const Storage& storage, size_t alignment) {
  alignment = std::max(alignment, storage.capacity >= 2 * kMiB ? 2 * kMiB : kDevicePage);
  uint64_t base =
      round_up(storage.driver->xe2 ? 0xffffd556aa200000 : 0xff00000000200000, alignment);
  const auto& all = the<Heap>().by_base;
  for (auto next = all.lower_bound(base); next != all.end(); ++next) {
    if (base + storage.capacity <= next->first) break;
    base = std::max(base, round_up(next->first + next->second->capacity, alignment));
  }
  return base;
}

bool would_compress(const Request& request) {
  return request.type == ZE_MEMORY_TYPE_DEVICE && request.driver->compresses &&
         request.size > kKiB && !request.exportable &&
         !(request.uncompressed && request.driver->honours_uncompressed_hint());
}

void back_on_device(Storage& storage, size_t size) {
  const Device& device = *storage.device;
  const size_t count = round_up(size, kDevicePage) >= device.tiles * kDevicePage ? device.tiles : 1;
  const size_t each =
      round_up((size + count - 1) / count, std::max(kDevicePage, backing().granularity()));
  storage.card = device.card;
  for (size_t i = 0; i < count; ++i) {
    storage.pieces.push_back({backing().create(Label{true, device.card}.text(), each), each});
  }
  storage.capacity = each * count;
  storage.bytes = backing().map(storage.pieces);
}

void back_on_host(Storage& storage, size_t size, size_t alignment) {
  storage.capacity = round_up(size, kPage);
  storage.pieces.push_back({create_file(Label{}.text(), storage.capacity), storage.capacity});
  storage.bytes = backing().pin(map_files(storage.pieces, alignment), storage.capacity);
  storage.base = address_of(storage.bytes.get());
  if (storage.type == ZE_MEMORY_TYPE_SHARED) {
    storage.cpu_view = map_files(storage.pieces, alignment);
    storage.base = address_of(storage.cpu_view.get());
    storage.pieces.clear();
  }
}

StoragePtr create_storage(const Request& request) {
  auto storage = std::make_shared<Storage>();
  storage->type = request.type;
  storage->driver = request.driver;
  storage->device = request.device;
  storage->compressed = would_compress(request);
  storage->exportable = request.exportable;
  storage->size = request.size;
  if (storage->on_device()) {
    back_on_device(*storage, request.size);
  } else {
    back_on_host(*storage, request.size, std::max(request.alignment, kDevicePage));
  }
  admit(storage, request.alignment);
  return storage;
}

bool is_same_kind(const Storage& storage, const Request& request) {
  return storage.type == request.type && storage.driver == request.driver &&
         storage.device == request.device;
}

// The smaller half of a pool's sizes is cut from the top, and the larger half from the bottom.
std::optional<uint64_t> cut_chunk(Storage& pool, const Request& request) {
  const size_t alignment = std::max<size_t>(request.alignment, 512);
  const bool from_top = request.size <= pool.pool_limit / 2;
  std::optional<size_t> chosen;
  size_t floor = 0;
  const auto try_gap = [&](size_t ceiling) {
    const size_t lowest = round_up(floor, alignment);
    if (lowest + request.size > ceiling) return;
    chosen = from_top ? (ceiling - request.size) / alignment * alignment : chosen.value_or(lowest);
  };
  for (const auto& [offset, size] : pool.live) {
    try_gap(offset);
    floor = offset + size;
  }
  try_gap(pool.size);
  if (!chosen) return std::nullopt;
  pool.live[*chosen] = request.size;
  return pool.base + *chosen;
}

// A pool is compressed as a whole, whatever the size and the hint of a chunk.
uint64_t allocate_in_pool(const Request& request) {
  const size_t limit = request.size <= 4 * kKiB    ? 4 * kKiB
                       : request.size <= 64 * kKiB ? 64 * kKiB
                                                   : kMaxPooled;
  for (const auto& [base, pool] : the<Heap>().by_base) {
    if (pool->pool_limit != limit || !is_same_kind(*pool, request)) continue;
    if (const auto chunk = cut_chunk(*pool, request)) return *chunk;
  }
  const size_t size = limit == kMaxPooled ? request.driver->largest_pool() : 2 * kMiB;
  const auto pool = create_storage({request.type, request.driver, request.device, size, 0});
  pool->pool_limit = limit;
  return cut_chunk(*pool, request).value();
}

// The smallest cached storage that fits and would not be mostly wasted.
StoragePtr take_from_cache(const Request& request) {
  auto& heap = the<Heap>();
  StoragePtr best;
  for (const auto& cached : heap.cache) {
    const bool fits = cached->capacity >= request.size &&
                      cached->capacity <= std::max(4 * kMiB, 2 * request.size) &&
                      cached->base % std::max<size_t>(request.alignment, 1) == 0;
    if (fits && is_same_kind(*cached, request) && cached->exportable == request.exportable &&
        cached->compressed == would_compress(request) &&
        (!best || cached->capacity <= best->capacity)) {
      best = cached;
    }
  }
  if (!best) return nullptr;
  std::erase(heap.cache, best);
  heap.cached_bytes -= best->capacity;
  best->size = request.size;
  return best;
}

void put_in_cache(const StoragePtr& storage) {
  auto& heap = the<Heap>();
  heap.cache.push_back(storage);
  heap.cached_bytes += storage->capacity;
  while (heap.cached_bytes > kCacheCapacity || heap.cache.size() > kCacheEntries) {
    heap.cached_bytes -= heap.cache.front()->capacity;
    heap.by_base.erase(heap.cache.front()->base);
    heap.cache.pop_front();
  }
}

bool has_twin(const Storage& pool) {
  const auto& all = the<Heap>().by_base;
  return std::any_of(all.begin(), all.end(), [&](const auto& entry) {
    const Storage& other = *entry.second;
    return &other != &pool && other.pool_limit == pool.pool_limit && other.type == pool.type &&
           other.device == pool.device;
  });
}

// The kernel gives a process one uncounted GEM handle for a dma-buf on a card, however often it
// is imported. An old driver closes it with the first of them to be freed.
void close_gem_handle(const Storage& freed) {
  if (!freed.on_device() || freed.handle_closed) return;
  const auto file = inode_of(freed.pieces.front().fd.get());
  for_each_storage([&](Storage& other) {
    if (&other == &freed || !(other.imported || freed.imported) || !other.on_device()) return;
    other.handle_closed |= other.device->card == freed.device->card &&
                           inode_of(other.owner().pieces.front().fd.get()) == file;
  });
}

}  // namespace

uint64_t allocate(const Request& request) {
  uint64_t base = 0;
  if (request.driver->pools && request.type != ZE_MEMORY_TYPE_SHARED && !request.exportable &&
      request.size <= kMaxPooled && request.alignment <= kDevicePage) {
    base = allocate_in_pool(request);
  } else {
    auto storage = take_from_cache(request);
    if (!storage) storage = create_storage(request);
    storage->live[0] = request.size;
    base = storage->base;
  }
  ++counts().allocations;
  ++counts().live_allocations;
  return base;
}

StoragePtr allocate_physical(Device& device, size_t size) {
  auto storage = std::make_shared<Storage>();
  storage->type = ZE_MEMORY_TYPE_DEVICE;
  storage->driver = device.driver;
  storage->device = &device;
  storage->card = device.card;
  storage->size = storage->capacity = size;
  storage->pieces.push_back({backing().create(Label{true, device.card}.text(), size), size});
  std::erase_if(the<Heap>().physical, [](const auto& other) { return other.expired(); });
  the<Heap>().physical.push_back(storage);
  ++counts().allocations;
  return storage;
}

void admit(const StoragePtr& storage, size_t alignment) {
  if (storage->base == 0) storage->base = free_address(*storage, alignment);
  const bool has_id = !storage->imported || storage->driver->imports_have_ids();
  storage->id = has_id ? ++the<Heap>().last_id : UINT32_MAX;
  if (storage->driver->repeats_ids() && (storage->imported || storage->physical)) --storage->id;
  the<Heap>().by_base[storage->base] = storage;
}

void withdraw(const Storage& storage) { the<Heap>().by_base.erase(storage.base); }

void release_exports(Storage& storage, uint64_t base) {
  for (auto& [piece, exported] : storage.exports) {
    if (storage.is_pool()) {
      exported.drop_reference();
    } else if (exported.is_counted_at(base)) {
      exported.close();
    }
  }
}

void release(const StoragePtr& storage, uint64_t base) {
  storage->live.erase(base - storage->base);
  --(storage->imported ? counts().live_imports : counts().live_allocations);
  if (storage->is_pool() && (!storage->live.empty() || !has_twin(*storage))) return;
  if (!storage->driver->counts_gem_handles()) close_gem_handle(*storage);
  if (storage->driver->recycles && !storage->imported && !storage->is_pool() &&
      storage->type != ZE_MEMORY_TYPE_SHARED && storage->capacity <= kMaxRecycled) {
    put_in_cache(storage);
  } else {
    withdraw(*storage);
  }
}

StoragePtr storage_at(const Driver* driver, uint64_t address) {
  const auto& all = the<Heap>().by_base;
  const auto after = all.upper_bound(address);
  if (after == all.begin()) return nullptr;
  const StoragePtr& storage = std::prev(after)->second;
  const bool found = address - storage->base < storage->size;
  return found && (!driver || storage->driver == driver) ? storage : nullptr;
}

Range allocation_at(const Storage& storage, uint64_t address) {
  const auto after = storage.live.upper_bound(address - storage.base);
  if (after == storage.live.begin()) return {};
  const Range range{storage.base + std::prev(after)->first, std::prev(after)->second};
  return range.holds(address, 1) ? range : Range{};
}

void for_each_storage(const std::function<void(Storage&)>& visit) {
  for (const auto& [base, storage] : the<Heap>().by_base) visit(*storage);
}

void for_each_owner(const std::function<void(Storage&)>& visit) {
  for_each_storage([&](Storage& storage) {
    if (!storage.physical) visit(storage);
  });
  for (const auto& known : the<Heap>().physical) {
    if (const auto storage = known.lock()) visit(*storage);
  }
}

}  // namespace xe::sim
