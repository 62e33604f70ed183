// One backing allocation: an application's allocation, a pool of them, an import, physical
// memory, or a mapping of physical memory.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "core/backing.hpp"
#include "core/devices.hpp"
#include "memory/export.hpp"

namespace xe::sim {

struct Storage {
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  bool on_device() const { return type == ZE_MEMORY_TYPE_DEVICE; }
  bool is_pool() const { return pool_limit != 0; }
  // Plain pages given to zexDriverImportExternalPointer. Only copies know of them.
  bool is_pinned() const { return type == ZE_MEMORY_TYPE_UNKNOWN; }
  // The storage that has the pieces and the exports.
  Storage& owner() { return physical ? *physical : *this; }

  ze_memory_type_t type = ZE_MEMORY_TYPE_UNKNOWN;
  Driver* driver = nullptr;
  Device* device = nullptr;
  unsigned card = 0;  // Where the bytes are; for an import, not always the device's card.
  uint32_t id = 0;
  bool compressed = false;
  bool decompressed = false;  // Was compressed until an export.
  bool evicted = false;
  bool exportable = false;  // Allocated with the export descriptor.
  bool imported = false;
  bool handle_closed = false;  // A free of the same dma-buf elsewhere took its GEM handle.

  uint64_t base = 0;  // As the application knows it.
  size_t capacity = 0;
  size_t size = 0;                    // As the driver reports it.
  std::map<size_t, size_t> live;      // Offset and size of each allocation that is not yet freed.
  size_t pool_limit = 0;              // For a pool, the largest allocation that it takes.
  std::set<unsigned> visiting_cards;  // Other cards that have used it.
  std::function<void()> on_free;      // One slot, even for a pool.

  std::shared_ptr<Storage> physical;  // Set on a mapping of virtual memory.
  size_t physical_offset = 0;

  std::vector<Piece> pieces;
  std::vector<Piece> facades;        // See Label. Made on the first export that needs them.
  std::map<size_t, Export> exports;  // By piece.

  std::shared_ptr<std::byte> bytes;     // The backing's address of `base`.
  std::shared_ptr<std::byte> cpu_view;  // Shared USM's pages, or a mapping of device memory.
};

}  // namespace xe::sim
