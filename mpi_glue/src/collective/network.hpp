// Collectives of a communicator that spans nodes.
#pragma once

#include <vector>

#include "collective/memory.hpp"
#include "collective/messages.hpp"
#include "collective/node.hpp"
#include "runtime/nodes.hpp"

namespace xe::glue::collective {

// A rank that is the only one in `task`.
void run_alone(Batch& batch, const Task& task);

class Network {
 public:
  // Takes over `comm`, a private copy of the communicator. `node` is null for a rank that has its
  // node to itself.
  Network(MPI_Comm comm, int rank, const Nodes& nodes, Node* node);
  Network(const Network&) = delete;
  ~Network() { PMPI_Comm_free(&comm_); }

  void run(Batch& batch, const Task& task);

 private:
  int ranks() const { return static_cast<int>(node_of_.size()); }
  int nodes() const { return static_cast<int>(leaders_.size()); }
  int own_node() const { return node_of_[rank_]; }
  int index_on_node(int rank) const;
  void run_on_node(Batch& batch, const Task& task);

  void reduce(Batch& batch, const Task& task);
  void reduce_among_leaders(Batch& batch, const Task& task, Buffer sum);
  void broadcast(Batch& batch, const Task& task);
  void exchange_eagerly(Batch& batch, const Task& task);
  void allgather(Batch& batch, const Task& task);
  void alltoall(Batch& batch, const Task& task);

  MPI_Comm comm_;
  int rank_;
  std::vector<int> node_of_;
  std::vector<int> leaders_;  // The lowest rank of each node.
  Node* node_;
};

}  // namespace xe::glue::collective
