#pragma once

#include <optional>
#include <string>

namespace xe::topo {

// What a check of the machine found wrong. The provider reports the cause; xe-doctor adds the fix.
struct Problem {
  std::string cause;  // The same text each time on one machine, so fit for admit_staging.
  std::string fix;
};

// Empty when all is well.
using Check = std::optional<Problem>;

}  // namespace xe::topo
