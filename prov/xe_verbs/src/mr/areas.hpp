// The process's mappings, as the kernel divides them.
#pragma once

#include <optional>
#include <vector>

#include "mr/registrar.hpp"

namespace xe::mr {

struct Area {
  Range range;
  bool anonymous = false;  // And private.
};

// Remembers its answers, since asking the kernel costs more than a small registration.
class Areas {
 public:
  // The whole of the mappings that the range touches, as one area.
  std::optional<Area> around(const Range& range);

  void unmapped(const Range& range);

 private:
  struct Known {
    Area area;
    unsigned uses_left = 0;  // Nothing reports the end of an area that is not anonymous.
  };

  std::vector<Known> known_;
};

}  // namespace xe::mr
