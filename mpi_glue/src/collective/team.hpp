// What collectives keep for a communicator, from its first one until it is freed.
#pragma once

#include <optional>

#include "collective/network.hpp"
#include "collective/node.hpp"

namespace xe::glue::collective {

class Team {
 public:
  // Collective the first time. Null, on every rank, if the communicator's collectives are declined.
  static Result<Team*> of(MPI_Comm comm);
  ~Team();

  int rank() const { return rank_; }
  int size() const { return size_; }
  void run(Batch& batch, const Task& task);

 private:
  // These throw.
  void set_up(MPI_Comm comm);
  bool join(MPI_Comm comm, const Nodes& nodes);

  int rank_ = 0;
  int size_ = 0;
  bool active_ = false;
  bool counted_ = false;
  Status refusal_;  // Why every collective fails.
  std::optional<Node> node_;
  std::optional<Network> network_;
};

}  // namespace xe::glue::collective
