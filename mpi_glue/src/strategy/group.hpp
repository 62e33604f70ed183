// This rank's view of a communicator in one collective call, and the way to the engine.
//
// Whether a call takes the engine depends only on what all ranks agree on, never on a kind of
// memory or the shape of a datatype. Arguments that MPI refuses are left for it to report.
#pragma once

#include "engine/recent_calls.hpp"
#include "engine/team.hpp"
#include "strategy/packing.hpp"

namespace xe::glue {

class Group {
 public:
  // A null communicator has no ranks.
  explicit Group(MPI_Comm handle);

  bool is_valid_root(int root) const {
    return has_block(root) || (inter && (root == MPI_ROOT || root == MPI_PROC_NULL));
  }
  bool is_root(int root) const { return root == (inter ? MPI_ROOT : rank); }
  // Whether this rank has a block of its own in a call with that root.
  bool has_block(int root) const { return root >= 0 && root < peers; }
  // The engine's number for rank 0 of the group that this rank communicates with.
  int first_peer() const { return inter ? size : 0; }

  // If this is false the call is MPI's, with its device buffers staged.
  bool has_engine() const;
  bool has_gpu() const { return team_ != nullptr && roster().has_gpu; }
  // The rest needs the engine.
  const Roster& roster() const { return *team_->roster(); }
  const Topology& topology() const { return roster().topology; }
  const CollectiveSettings& settings() const { return *roster().settings; }
  // Whether small device data may go through the host.
  bool has_default_settings() const { return settings() == CollectiveSettings{}; }

  // Makes `call` run the schedule that `build` fills, in whichever form it has.
  void run(Call& call, FunctionRef<void(Schedule&, Packing&)> build) const;
  // Runs the schedule of a recent call with these arguments. If there is none it returns false, and
  // has `run` keep the one that it builds, where it can. A buffer that this rank ignores is null.
  bool repeat(Call& call, const Blocks* sent, const Blocks* received, int root = MPI_UNDEFINED,
              MPI_Op op = MPI_OP_NULL);
  // For a call that stays with MPI on this rank, and may take the engine as a no-op on others.
  void skip() const;

  MPI_Comm comm;
  int rank = MPI_UNDEFINED;
  int size = 0;
  int peers = 0;  // The remote size of an intercommunicator, or else the size.
  bool inter = false;

 private:
  Team* team_ = nullptr;
  std::optional<RecentCalls::Key> key_;
};

// Throws where MPI would refuse a call whose send and receive buffers are the same.
void refuse_aliasing();

}  // namespace xe::glue
