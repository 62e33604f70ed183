// The peers of a neighbourhood collective. Failures are thrown.
#pragma once

#include <vector>

#include "runtime/library.hpp"

namespace xe::glue {

struct Neighbours {
  explicit Neighbours(MPI_Comm comm);

  bool has_topology() const { return topology != MPI_UNDEFINED; }
  // The block that the all-to-all's nth receive fills. The order matters if a peer occurs twice.
  size_t nth_received(size_t n) const;

  int topology = MPI_UNDEFINED;
  std::vector<int> to;  // Both may hold MPI_PROC_NULL.
  std::vector<int> from;
};

}  // namespace xe::glue
