// One backing allocation: an application's allocation, a pool of them, or an import.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "core/backing.hpp"
#include "core/devices.hpp"

namespace xe::sim {

// The descriptor that stands for one piece outside the driver.
class Export {
 public:
  Export() = default;
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  ~Export() { close(); }

  // The same number each time, with one more reference.
  int acquire(int source);
  void release();
  void close();
  int fd() const { return fd_; }

 private:
  bool is_intact();

  int fd_ = -1;
  std::optional<ino_t> inode_;
  unsigned references_ = 0;
};

struct Storage {
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  bool on_device() const { return type == ZE_MEMORY_TYPE_DEVICE; }
  bool is_pool() const { return pool_limit != 0; }

  ze_memory_type_t type = ZE_MEMORY_TYPE_UNKNOWN;
  Driver* driver = nullptr;
  Device* device = nullptr;
  unsigned card = 0;  // Where the bytes are; for an import, not always the device's card.
  uint32_t id = 0;
  bool compressed = false;
  bool exportable = false;  // Allocated with the export descriptor.
  bool imported = false;

  uint64_t base = 0;  // As the application knows it.
  size_t capacity = 0;
  size_t size = 0;                    // As the driver reports it.
  std::map<size_t, size_t> live;      // Offset and size of each allocation that is not yet freed.
  size_t pool_limit = 0;              // For a pool, the largest allocation that it takes.
  std::set<unsigned> visiting_cards;  // Other cards that have used it.
  std::function<void()> on_free;      // One slot, even for a pool.

  std::vector<Piece> pieces;
  std::vector<Piece> facades;        // See Label. Made on the first export that needs them.
  std::map<size_t, Export> exports;  // By piece.

  std::shared_ptr<std::byte> bytes;     // The backing's address of `base`.
  std::shared_ptr<std::byte> cpu_view;  // Shared USM's pages, or a mapping of device memory.
};

}  // namespace xe::sim
