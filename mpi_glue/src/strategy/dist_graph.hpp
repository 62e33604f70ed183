// MPI_Dist_graph_create, for an MPICH that hides its nodes.
//
// MPICH's own probes for a message from any source and then receives from any source. Under
// MPIR_CVAR_NOLOCAL a rank's message to itself can overtake the probed one, and edges are lost.
#pragma once

#include "runtime/errors.hpp"
#include "runtime/function_ref.hpp"

namespace xe::glue {

struct DeclaredEdges {
  int count;
  const int* sources;
  const int* degrees;
  const int* destinations;
  const int* weights;
};

int create_dist_graph(const Site& site, MPI_Comm comm, const DeclaredEdges& edges, MPI_Info info,
                      int reorder, MPI_Comm* made, LibraryStep library);

}  // namespace xe::glue
