#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <vector>

namespace xe {

// Recycles objects of one type, so that a warm fast path allocates nothing. Objects still out when
// the pool dies go with it: no destructor ever runs.
template <class T>
class Pool {
 public:
  bool has_spare() const { return free_ != nullptr; }

  // Members without an initialiser are the caller's to set.
  T& take() {
    if (free_ == nullptr) [[unlikely]]
      grow();
    Cell* cell = free_;
    free_ = cell->next;
    return *new (cell->object.data()) T;
  }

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
