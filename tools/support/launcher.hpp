// What the launcher tells a rank about itself before MPI has started.
#pragma once

#include <cstdint>
#include <optional>

#include "common/error.hpp"

namespace xe::tools {

// Empty outside a launcher. A variable that holds no number is refused by name.
Result<std::optional<uint64_t>> local_rank();
Result<std::optional<uint64_t>> world_rank();

}  // namespace xe::tools
