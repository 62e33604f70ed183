#include "engine/team.hpp"

#include <unistd.h>

#include <algorithm>
#include <random>

#include "engine/engine.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/nodes.hpp"
#include "runtime/provider.hpp"
#include "runtime/settings.hpp"

namespace xe::glue {
namespace {

// What each rank tells the others.
struct Member {
  GlueEndpointName name;
  uint64_t node;
  uint64_t random;
  CollectiveSettings settings;
  bool settings_valid;
  bool has_gpu;
  bool able;
};

// It outlives the attribute, since the callbacks of MPI_Finalize may still use it.
struct World {
  std::shared_ptr<Team> team;
};

uint64_t random_id() {
  static std::atomic<uint64_t> next = std::random_device()() * (uint64_t{1} << 32) + getpid();
  return mix(++next);
}

// The local group's members, and then the remote group's.
std::vector<Member> exchange(const Member& own, MPI_Comm comm) {
  constexpr int kSize = sizeof(Member);
  const int size = ranks_in(comm);
  int remote_size = 0;
  if (is_inter(comm)) require(PMPI_Comm_remote_size(comm, &remote_size));
  std::vector<Member> all(size + remote_size, own);
  if (all.size() == 1) return all;
  Member* heard = remote_size != 0 ? &all[size] : all.data();
  require(PMPI_Allgather(&own, kSize, MPI_BYTE, heard, kSize, MPI_BYTE, comm));
  if (remote_size == 0) return all;

  // A group has now heard of the other one, whose first rank tells it of itself.
  std::vector<int> counts(remote_size);
  const std::vector<int> places(remote_size);
  counts[0] = size * kSize;
  require(PMPI_Allgatherv(heard, rank_in(comm) == 0 ? remote_size * kSize : 0, MPI_BYTE, all.data(),
                          counts.data(), places.data(), MPI_BYTE, comm));
  return all;
}

Result<CollectiveSettings> agreed(const Result<CollectiveSettings>& own,
                                  const std::vector<Member>& all) {
  for (size_t rank = 0; own && rank < all.size(); ++rank) {
    if (all[rank].settings_valid && all[rank].settings == *own) continue;
    return fail(FI_EINVAL,
                "XE_MPI_GLUE_ALGORITHM and XE_MPI_GLUE_HOST_ROUTE must be the same on all ranks, "
                "and differ on rank {}",
                rank);
  }
  return own;
}

}  // namespace

// The finalizer of SplitMix64.
uint64_t mix(uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

uint64_t Team::next_message(int peer, int tag, bool sends) {
  const std::lock_guard lock(mutex_);
  return mix(mix(~id_ + tag) + messages_[{peer, tag, sends}]++);
}

void create_team(MPI_Comm comm) {
  // All the ranks of a job use the same provider. Where it is another, nothing is changed.
  if (!provider_loaded() || ops().endpoint_count() == 0 || CommAttribute<Team>::find(comm)) return;
  const auto settings = read_collective_settings();
  const auto name = direct_path().and_then([] { return open_engine(); });
  const auto all = exchange({name.value_or(GlueEndpointName{}), ops().node_id(), random_id(),
                             settings.value_or(CollectiveSettings{}), settings.has_value(),
                             gpus_present(), name.has_value()},
                            comm);
  if (!std::all_of(all.begin(), all.end(), std::mem_fn(&Member::able))) return;

  uint64_t id = 0;
  std::vector<uint64_t> node_ids;
  std::vector<uint64_t> addresses;
  for (const Member& member : all) {
    id += member.random;
    node_ids.push_back(member.node);
    addresses.push_back(address_of(member.name));
  }
  node_ids.resize(ranks_in(comm));
  const auto roster = std::make_shared<const Roster>(Roster{
      Topology(node_ids, rank_in(comm)), std::move(addresses),
      std::any_of(all.begin(), all.end(), std::mem_fn(&Member::has_gpu)), agreed(settings, all)});
  const auto team = CommAttribute<Team>::attach(comm, std::make_shared<Team>(roster, id));
  if (comm == MPI_COMM_WORLD) process_wide<World>().team = team;
}

Team* team_of(MPI_Comm comm) {
  if (comm == MPI_COMM_WORLD) return process_wide<World>().team.get();
  return CommAttribute<Team>::find(comm).get();
}

void forget_world_team() { process_wide<World>().team.reset(); }

}  // namespace xe::glue
