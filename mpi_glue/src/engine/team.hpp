// What the engine knows of a communicator. It is set up when the communicator is made, so that no
// nonblocking call has to wait for a peer. Failures are thrown.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "common/glue_settings.hpp"
#include "engine/topology.hpp"
#include "runtime/library.hpp"

namespace xe::glue {

// A communicator's processes, which its duplicates share. Peers are numbered as the ranks of the
// local group, followed by those of an intercommunicator's remote group.
struct Roster {
  int remote_size() const { return static_cast<int>(addresses.size()) - topology.size(); }

  Topology topology;                // Of the local group.
  std::vector<uint64_t> addresses;  // Each peer's, at the engine's endpoint.
  bool has_gpu;                     // Whether any peer has one.
  Result<CollectiveSettings> settings;
};

// Scrambles the bits, so that the numbers made from different ones do not meet.
uint64_t mix(uint64_t value);

class RecentCalls;

class Team {
 public:
  Team(std::shared_ptr<const Roster> roster, uint64_t id) : roster_(std::move(roster)), id_(id) {}

  const std::shared_ptr<const Roster>& roster() const { return roster_; }

  // These number an operation, in the same way on all of its ranks and with no communication. They
  // rely on the order in which MPI has collectives called, and messages of one tag matched.
  uint64_t next_collective() { return mix(id_ + ++collectives_); }
  uint64_t next_message(int peer, int tag, bool sends);

  std::shared_ptr<Team> duplicate() { return std::make_shared<Team>(roster_, next_collective()); }

  std::shared_ptr<RecentCalls> recent_calls;  // It is null until there is one.

 private:
  std::shared_ptr<const Roster> roster_;
  uint64_t id_;
  std::atomic<uint64_t> collectives_ = 0;  // Threads may share a communicator of one rank.
  std::mutex mutex_;
  std::map<std::tuple<int, int, bool>, uint64_t> messages_;
};

// Collective over a new communicator. Either all of its ranks get a team, or none does.
void create_team(MPI_Comm comm);

// Null if some rank's MPI does not hand device pointers to the provider.
Team* team_of(MPI_Comm comm);

// After MPI has ended.
void forget_world_team();

}  // namespace xe::glue
