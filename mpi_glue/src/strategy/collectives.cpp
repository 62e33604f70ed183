#include "strategy/collectives.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/nodes.hpp"
#include "strategy/linear.hpp"

namespace xe::glue {
namespace {

constexpr const char* kCollective = "a collective that MPI runs on the CPU";

// This rank's view of a communicator. A null one has no peers, and MPI reports it.
struct Group {
  explicit Group(MPI_Comm comm) {
    if (comm == MPI_COMM_NULL) return;
    rank = rank_in(comm);
    inter = is_inter(comm);
    size = peers = ranks_in(comm);
    if (inter) require(PMPI_Comm_remote_size(comm, &peers));
  }

  bool is_root(int root) const { return inter ? root == MPI_ROOT : root == rank; }
  // Whether this rank has a block of its own in a call with that root.
  bool is_member(int root) const { return root >= 0 && root < peers; }

  std::vector<int> everyone() const {
    std::vector<int> ranks(peers);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  int rank = MPI_UNDEFINED;
  int size = 0;
  int peers = 0;
  bool inter = false;
};

void stage_side(Call& call, const Side& side, Access access) {
  if (side.blocks == nullptr) return;
  Pieces pieces = side.pieces;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (side.peers[i] == MPI_PROC_NULL) pieces[i].count = 0;
  }
  stage(call, side.blocks->address, pieces, access, kCollective);
}

enum class Algorithm { unknown, linear };

void exchange(Call& call, const Side& out, const Side& in, const Group& group,
              Algorithm algorithm) {
  if (algorithm == Algorithm::linear && !group.inter &&
      exchange_linearly(call, out, in, group.rank)) {
    return;
  }
  const bool in_place = out.blocks != nullptr && out.blocks->in_place();
  stage_side(call, out, Access::read);
  stage_side(call, in, in_place ? Access::both : Access::write);
}

// MPICH builds trees, with copies, only where it knows every block's size.
Algorithm linear_if(bool condition) { return condition ? Algorithm::linear : Algorithm::unknown; }

struct Neighbours {
  explicit Neighbours(MPI_Comm comm) {
    int topology = MPI_UNDEFINED;
    if (comm != MPI_COMM_NULL) require(PMPI_Topo_test(comm, &topology));
    int count = 0;
    if (topology == MPI_CART) {
      require(PMPI_Cartdim_get(comm, &count));
      to.resize(2 * count);
      for (int d = 0; d < count; ++d)
        require(PMPI_Cart_shift(comm, d, 1, &to[2 * d], &to[2 * d + 1]));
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
      require(PMPI_Dist_graph_neighbors(comm, sources, from.data(), weights.data(), count,
                                        to.data(), weights.data() + sources));
      from.pop_back();
      to.pop_back();
    }
  }

  // MPI pairs up the blocks of a rank that is its own neighbour, and copies them.
  Algorithm algorithm(const Group& group) const {
    return linear_if(std::find(to.begin(), to.end(), group.rank) == to.end());
  }

  std::vector<int> to;
  std::vector<int> from;
};

// Stages the first `inputs` blocks of what is reduced, and the result.
void stage_reduction(Call& call, const Blocks& out, const Blocks& in, size_t inputs,
                     const Piece& result, Access access) {
  if (out.in_place())
    return stage(call, in.address, in.pieces(inputs), Access::both, kReductionOnCpu);
  stage(call, out.address, out.pieces(inputs), Access::read, kReductionOnCpu);
  stage(call, in.address, {{0, result.count, result.type}}, access, kReductionOnCpu);
}

}  // namespace

// Every algorithm forwards contiguous data from the buffer itself.
void broadcast(Call& call, const Blocks& buffer, int root, MPI_Comm comm) {
  const Group group(comm);
  const Side side(buffer, {MPI_ANY_SOURCE});
  if (group.is_root(root)) {
    exchange(call, side, {}, group, Algorithm::linear);
  } else if (group.is_member(root)) {
    exchange(call, {}, side, group, Algorithm::linear);
  }
}

void gather(Call& call, const Blocks& out, const Blocks& in, int root, MPI_Comm comm) {
  const Group group(comm);
  exchange(call, group.is_member(root) ? Side(out, {root}) : Side(),
           group.is_root(root) ? Side(in, group.everyone()) : Side(), group,
           linear_if(in.has_places()));
}

void scatter(Call& call, const Blocks& out, const Blocks& in, int root, MPI_Comm comm) {
  const Group group(comm);
  exchange(call, group.is_root(root) ? Side(out, group.everyone()) : Side(),
           group.is_member(root) ? Side(in, {root}) : Side(), group, linear_if(out.has_places()));
}

void allgather(Call& call, const Blocks& out, const Blocks& in, MPI_Comm comm) {
  const Group group(comm);
  exchange(call, {out, {MPI_ANY_SOURCE}}, {in, group.everyone()}, group, Algorithm::unknown);
}

void alltoall(Call& call, const Blocks& out, const Blocks& in, MPI_Comm comm) {
  const Group group(comm);
  exchange(call, {out, group.everyone()}, {in, group.everyone()}, group,
           linear_if(in.has_places() && !out.in_place()));
}

void neighbour_allgather(Call& call, const Blocks& out, const Blocks& in, MPI_Comm comm) {
  const Group group(comm);
  const Neighbours neighbours(comm);
  exchange(call, {out, {MPI_ANY_SOURCE}}, {in, neighbours.from}, group,
           neighbours.algorithm(group));
}

void neighbour_alltoall(Call& call, const Blocks& out, const Blocks& in, MPI_Comm comm) {
  const Group group(comm);
  const Neighbours neighbours(comm);
  exchange(call, {out, neighbours.to}, {in, neighbours.from}, group, neighbours.algorithm(group));
}

void reduce(Call& call, const Blocks& out, const Blocks& in, int root, MPI_Comm comm) {
  const Group group(comm);
  if (group.is_member(root)) stage(call, out.address, out.pieces(1), Access::read, kReductionOnCpu);
  if (group.is_root(root)) {
    stage(call, in.address, in.pieces(1), out.in_place() ? Access::both : Access::write,
          kReductionOnCpu);
  }
}

void allreduce(Call& call, const Blocks& out, const Blocks& in) {
  stage_reduction(call, out, in, 1, in.pieces(1)[0], Access::write);
}

// Rank 0 gets no result, and keeps what its buffer held.
void exscan(Call& call, const Blocks& out, const Blocks& in, MPI_Comm comm) {
  stage_reduction(call, out, in, 1, in.pieces(1)[0],
                  Group(comm).rank == 0 ? Access::both : Access::write);
}

void reduce_scatter(Call& call, const Blocks& out, const Blocks& in, MPI_Comm comm) {
  const Group group(comm);
  if (group.size == 0) return;
  stage_reduction(call, out, in, group.size, in.pieces(group.size)[group.rank], Access::write);
}

}  // namespace xe::glue
