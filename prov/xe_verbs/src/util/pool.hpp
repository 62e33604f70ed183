// A free list of objects of one type, so that a fast path allocates nothing once it is warm.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <vector>

namespace xe {

// Objects never move, and no destructor is ever run, either by give() or when the pool is
// destroyed. Destroying the pool frees the memory of objects that are still in use. It is not
// thread-safe.
template <class T>
class Pool {
 public:
  // Whether take() would return without allocating.
  bool has_spare() const { return free_ != nullptr; }

  // Returns a default-initialised object. The caller must set members that have no initialiser.
  T& take() {
    if (free_ == nullptr) [[unlikely]]
      grow();
    Cell* cell = free_;
    free_ = cell->next;
    return *new (cell->object.data()) T;
  }

  // Returns an object that came from take() to the pool.
  void give(T& object) {
    Cell* cell = new (&object) Cell;
    cell->next = free_;
    free_ = cell;
  }

 private:
  union Cell {
    Cell* next;
    alignas(T) std::array<std::byte, sizeof(T)> object;
  };
  using Slab = std::array<Cell, 128>;

  [[gnu::noinline]] void grow() {
    for (Cell& cell : *slabs_.emplace_back(new Slab)) {
      cell.next = free_;
      free_ = &cell;
    }
  }

  Cell* free_ = nullptr;
  std::vector<std::unique_ptr<Slab>> slabs_;
};

}  // namespace xe
