// Virtual memory: reserved addresses, and the physical memory that is mapped into them. Each
// mapping is a storage of its own in the heap, with a new id every time.
#pragma once

#include "memory/heap.hpp"

namespace xe::sim {

struct Reservation {
  Driver* driver = nullptr;
  Range range;
  // As in Intel's driver there is one for the whole reservation: the last that was asked for.
  ze_memory_access_attribute_t access = ZE_MEMORY_ACCESS_ATTRIBUTE_NONE;
  std::map<uint64_t, std::shared_ptr<Storage>> mappings;  // By first address.

  std::shared_ptr<std::byte> addresses;  // Owns `range`, where the CPU always faults.
  std::shared_ptr<std::byte> bytes;      // Where the backing has the mappings, in the same layout.

  // What a kernel may touch. Adjacent mappings make one region.
  std::vector<Region> regions() const;
};

// The unit in which a range of this size must be sized and aligned.
constexpr size_t page_size_for(size_t size) { return size < 2 * kMiB ? 64 * kKiB : 2 * kMiB; }

uint64_t reserve(Driver& driver, size_t size);
void unreserve(const Reservation& reservation);

// Null unless one reservation holds all of `range`.
std::shared_ptr<Reservation> reservation_around(Range range);

bool is_mapped(const Storage& physical);
void map_physical(Reservation& reservation, Range range, std::shared_ptr<Storage> physical,
                  size_t offset);
void unmap_physical(Reservation& reservation, uint64_t address);

}  // namespace xe::sim
