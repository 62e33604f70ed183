// A communicator's ranks, and which truly share a node. Under MPIR_CVAR_NOLOCAL, MPI believes that
// none do.
#pragma once

#include <atomic>
#include <vector>

#include "runtime/errors.hpp"

namespace xe::glue {

inline int rank_in(MPI_Comm comm) {
  int rank = 0;
  require(PMPI_Comm_rank(comm, &rank));
  return rank;
}

// Negative until it has been asked for.
inline constinit std::atomic<int> world_rank = -1;
// True also where MPI cannot tell.
bool ask_if_own_rank(int rank, MPI_Comm comm);

inline bool may_be_own_rank(int rank, MPI_Comm comm) {
  const int known = comm == MPI_COMM_WORLD ? world_rank.load(std::memory_order_relaxed) : -1;
  return known >= 0 ? rank == known : ask_if_own_rank(rank, comm);
}

inline int ranks_in(MPI_Comm comm) {
  int size = 0;
  require(PMPI_Comm_size(comm, &size));
  return size;
}

inline bool is_inter(MPI_Comm comm) {
  int inter = 0;
  require(PMPI_Comm_test_inter(comm, &inter));
  return inter != 0;
}

// Collective.
inline bool on_any_rank(bool condition, MPI_Comm comm) {
  int any = condition ? 1 : 0;
  require(PMPI_Allreduce(MPI_IN_PLACE, &any, 1, MPI_INT, MPI_MAX, comm));
  return any != 0;
}

// Collective. Throws on every rank if any has failed.
inline void require_of_all(const Status& own, MPI_Comm comm) {
  const bool failed = on_any_rank(!own, comm);
  require(own);
  if (failed) refuse(FI_EOTHER, "the call has failed on another rank");
}

// Collective. Returns each rank's value.
template <class T>
std::vector<T> gather_all(const T& own, MPI_Comm comm) {
  std::vector<T> all(ranks_in(comm));
  require(PMPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, comm));
  return all;
}

struct OwnedComm {
  OwnedComm() = default;
  OwnedComm(OwnedComm&& other) noexcept { std::swap(handle, other.handle); }
  OwnedComm& operator=(OwnedComm&& other) noexcept {
    std::swap(handle, other.handle);
    return *this;
  }
  ~OwnedComm() {
    if (handle != MPI_COMM_NULL) PMPI_Comm_free(&handle);
  }

  MPI_Comm handle = MPI_COMM_NULL;
};

struct Nodes {
  int count = 0;
  std::vector<int> of_rank;  // Nodes are numbered from 0 in the order of their lowest ranks.
};

// Collective the first time for each intracommunicator, which then owns the answer.
Result<const Nodes*> nodes_of(MPI_Comm comm);

}  // namespace xe::glue
