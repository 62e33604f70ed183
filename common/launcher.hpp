// What the launcher tells a rank about itself before MPI has started.
#pragma once

#include <cstdint>
#include <optional>

#include "common/error.hpp"

namespace xe {

// Return the rank within the node and within the job, or nothing outside a launcher. If the
// launcher's variable holds no number, the error names it.
Result<std::optional<uint64_t>> local_rank();
Result<std::optional<uint64_t>> world_rank();
// Returns the number of the job's ranks on this node, in the same way.
Result<std::optional<uint64_t>> local_size();

// Whether this process is the one to print a warning that holds for all of its node's ranks.
bool speaks_for_node();

}  // namespace xe
