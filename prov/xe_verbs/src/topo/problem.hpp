// The result of a check of the machine.
#pragma once

#include <optional>
#include <string>

namespace xe::topo {

// What a check found wrong. The provider reports the cause, and xe-doctor adds the fix.
struct Problem {
  // The text never varies on one machine, so it can serve as a staging reason.
  std::string cause;
  std::string fix;
};

// It is empty if the check passed.
using Check = std::optional<Problem>;

}  // namespace xe::topo
