// The process's allocations: addresses, ids, pools and the cache of freed storage.
#pragma once

#include <functional>

#include "memory/storage.hpp"

namespace xe::sim {

struct Request {
  ze_memory_type_t type;
  Driver* driver;
  Device* device;
  size_t size;
  size_t alignment;
  bool exportable = false;
  bool uncompressed = false;
};

struct Range {
  uint64_t base = 0;
  size_t size = 0;

  bool holds(uint64_t address, size_t length) const {
    return address - base <= size && length <= size - (address - base);
  }
  bool overlaps(Range other) const {
    return base < other.base + other.size && other.base < base + size;
  }
};

uint64_t allocate(const Request& request);

// One buffer object, never pooled, split or compressed. It has no address until it is mapped.
std::shared_ptr<Storage> allocate_physical(Device& device, size_t size);

// Gives storage that is complete but for them an id and, if it has none, an address.
void admit(const std::shared_ptr<Storage>& storage, size_t alignment = 0);
// Makes the storage's addresses unknown again.
void withdraw(const Storage& storage);

// What a free of `base` does to the exported descriptors, unless it is deferred.
void release_exports(Storage& storage, uint64_t base);

// Frees the allocation or import that starts at `base`.
void release(const std::shared_ptr<Storage>& storage, uint64_t base);

// Finds pools and cached storage too, as Intel's driver does. With no driver, looks in all.
std::shared_ptr<Storage> storage_at(const Driver* driver, uint64_t address);

// The allocation around `address`. Empty if it has been freed.
Range allocation_at(const Storage& storage, uint64_t address);

void for_each_storage(const std::function<void(Storage&)>& visit);
// All that can have exports: physical memory, mapped or not, stands in for the mappings.
void for_each_owner(const std::function<void(Storage&)>& visit);

// Device addresses are in the upper half, where the CPU faults and system calls give EFAULT.
constexpr bool looks_like_device_address(uint64_t address) { return address >> 63 != 0; }

}  // namespace xe::sim
