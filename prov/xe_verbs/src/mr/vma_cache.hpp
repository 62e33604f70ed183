// Finds the virtual memory areas (VMAs) that hold an address range. A VMA is one of the kernel's
// mappings: a line of /proc/self/maps.
#pragma once

#include <optional>
#include <vector>

#include "mr/registrar.hpp"

namespace xe::mr {

struct Vma {
  Range range;
  // Whether the memory is both anonymous and private.
  bool anonymous = false;
};

// Caches lookups, because reading /proc/self/maps costs more than a small registration.
class VmaCache {
 public:
  // Returns the VMAs that `range` overlaps, whole and merged into one. Returns nullopt if the end
  // of the range is not mapped.
  std::optional<Vma> find(const Range& range);

  // Forgets what is cached about a range that has been unmapped.
  void unmapped(const Range& range);

 private:
  struct Entry {
    Vma vma;
    // No event reports the unmapping of a VMA that is not anonymous, so its entry expires by use.
    unsigned uses_left = 0;
  };

  std::vector<Entry> entries_;
};

}  // namespace xe::mr
