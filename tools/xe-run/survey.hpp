// Lists all of the machine's GPU tiles, whatever ZE_AFFINITY_MASK says, with the NICs nearest each.
#pragma once

#include <string>
#include <vector>

#include "common/error.hpp"

namespace xe::run {

struct Tile {
  std::string mask;  // Selects it alone: "3", or "1.1" under the COMPOSITE hierarchy.
  std::string gpu;   // For the user.
  std::string nics;  // For FI_XE_VERBS_DEVICE; empty where none is usable.
  bool integrated = false;
  bool before_xe2 = false;
};

// Returns no tiles on a machine without a GPU. Level Zero is started in a child process, because it
// reads the mask only once, and because some of its effects on a process would outlast exec.
Result<std::vector<Tile>> survey_tiles();

}  // namespace xe::run
