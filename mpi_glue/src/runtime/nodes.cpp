#include "runtime/nodes.hpp"

#include <unordered_map>

#include "runtime/lifetime.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

std::shared_ptr<Nodes> find_nodes(MPI_Comm comm) {
  require(provider_place());
  const uint64_t own = ops().node_id();
  std::vector<uint64_t> ids(ranks_in(comm));
  require(PMPI_Allgather(&own, 1, MPI_UINT64_T, ids.data(), 1, MPI_UINT64_T, comm));

  auto nodes = std::make_shared<Nodes>();
  std::unordered_map<uint64_t, int> numbers;
  for (const uint64_t id : ids) {
    nodes->of_rank.push_back(numbers.try_emplace(id, numbers.size()).first->second);
  }
  nodes->count = numbers.size();
  return nodes;
}

}  // namespace

bool ask_if_own_rank(int rank, MPI_Comm comm) {
  int own = 0;
  if (comm == MPI_COMM_NULL || PMPI_Comm_rank(comm, &own) != MPI_SUCCESS) return true;
  if (comm == MPI_COMM_WORLD) world_rank.store(own, std::memory_order_relaxed);
  return rank == own;
}

Result<const Nodes*> nodes_of(MPI_Comm comm) {
  return attempt([&]() -> const Nodes* {
    auto nodes = CommAttribute<Nodes>::find(comm);
    return (nodes ? nodes : CommAttribute<Nodes>::attach(comm, find_nodes(comm))).get();
  });
}

}  // namespace xe::glue
