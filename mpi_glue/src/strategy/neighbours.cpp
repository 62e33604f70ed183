#include "strategy/neighbours.hpp"

#include "runtime/nodes.hpp"

namespace xe::glue {

Neighbours::Neighbours(MPI_Comm comm) {
  if (comm != MPI_COMM_NULL) require(PMPI_Topo_test(comm, &topology));
  int count = 0;
  if (topology == MPI_CART) {
    require(PMPI_Cartdim_get(comm, &count));
    to.resize(2 * size_t(count));
    for (size_t at = 0; at < to.size(); at += 2) {
      require(PMPI_Cart_shift(comm, at / 2, 1, &to[at], &to[at + 1]));
    }
    from = to;
  } else if (topology == MPI_GRAPH) {
    require(PMPI_Graph_neighbors_count(comm, rank_in(comm), &count));
    to.resize(count);
    if (count > 0) require(PMPI_Graph_neighbors(comm, rank_in(comm), count, to.data()));
    from = to;
  } else if (topology == MPI_DIST_GRAPH) {
    int sources = 0;
    int weighted = 0;
    require(PMPI_Dist_graph_neighbors_count(comm, &sources, &count, &weighted));
    // No array may be null.
    from.resize(sources + 1);
    to.resize(count + 1);
    std::vector<int> weights(sources + count + 1);
    require(PMPI_Dist_graph_neighbors(comm, sources, from.data(), weights.data(), count, to.data(),
                                      weights.data() + sources));
    from.pop_back();
    to.pop_back();
  }
}

size_t Neighbours::nth_received(size_t n) const {
  // What a peer sends downwards arrives from above, also where both neighbours are that peer.
  if (topology == MPI_CART) return n ^ 1;
  // Repeated edges of a graph pair up as they do in the MPI beneath.
  return kMpich ? from.size() - 1 - n : n;
}

}  // namespace xe::glue
