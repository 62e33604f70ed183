#include "collective/team.hpp"

#include <memory>

#include "runtime/lifetime.hpp"
#include "runtime/settings.hpp"

namespace xe::glue::collective {
namespace {

// A team costs a descriptor, a mapping, a context id and perhaps device scratch. Programs with
// thousands of communicators must not run out of those; their later ones are declined.
constexpr int kMaxTeams = 64;
constinit std::atomic<int> teams{0};

struct Introduction {
  fi_xe_verbs_handle segment;  // From the lowest rank of a node.
  Settings settings;
  bool settings_valid;
  bool able;
};

Status check_settings(const Result<Settings>& own, const std::vector<Introduction>& all) {
  if (!own) return fail(own);
  for (size_t rank = 0; rank < all.size(); rank++)
    if (!all[rank].settings_valid || all[rank].settings != *own)
      return fail(FI_EINVAL,
                  "XE_MPI_GLUE_ALGORITHM and XE_MPI_GLUE_HOST_ROUTE must be the same on all "
                  "ranks, and differ on rank {}",
                  rank);
  return {};
}

}  // namespace

Result<Team*> Team::of(MPI_Comm comm) {
  return attempt([&] {
    auto team = CommAttribute<Team>::find(comm);
    if (!team) {
      team = std::make_shared<Team>();
      team->set_up(comm);
      CommAttribute<Team>::attach(comm, team);
    }
    require(team->refusal_);
    return team->active_ ? team.get() : nullptr;
  });
}

Team::~Team() {
  if (counted_) teams--;
}

void Team::run(Batch& batch, const Task& task) {
  if (network_)
    network_->run(batch, task);
  else if (node_)
    node_->run(batch, task);
  else
    run_alone(batch, task);
}

void Team::set_up(MPI_Comm comm) {
  if (is_inter(comm) || !provider_loaded()) return;
  rank_ = rank_in(comm);
  size_ = ranks_in(comm);
  if (size_ == 1) {
    active_ = direct_path().has_value();
    return;
  }

  const Nodes& nodes = *require(nodes_of(comm));
  counted_ = true;
  teams++;
  active_ = join(comm, nodes);
  if (!active_) {
    node_.reset();
    counted_ = false;
    teams--;
  } else if (nodes.count > 1) {
    // Unlike a duplicate, a split runs none of the application's attribute callbacks.
    MPI_Comm copy = MPI_COMM_NULL;
    require(PMPI_Comm_split(comm, 0, rank_, &copy));
    PMPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
    network_.emplace(copy, rank_, nodes, node_ ? &*node_ : nullptr);
  }
}

// Gives each node its board. Whether that worked, for every rank.
bool Team::join(MPI_Comm comm, const Nodes& nodes) {
  std::vector<int> members;
  for (int rank = 0; rank < size_; rank++)
    if (nodes.of_rank[rank] == nodes.of_rank[rank_]) members.push_back(rank);
  const int count = static_cast<int>(members.size());
  const int index =
      static_cast<int>(std::find(members.begin(), members.end(), rank_) - members.begin());
  const size_t segment_size = Board::segment_size(count);

  const auto settings = read_settings();
  Introduction own{{}, settings.value_or(Settings{}), settings.has_value(), false};
  own.able = own.settings.algorithm != Algorithm::mpi && teams <= kMaxTeams &&
             count <= Board::kMaxRanks && direct_path();
  void* segment = nullptr;
  fi_xe_verbs_hold* held = nullptr;
  if (own.able && count > 1 && index == 0)
    own.able = ops().create_segment(segment_size, &segment, &own.segment, &held) == 0;
  Hold hold(held);

  std::vector<Introduction> all(size_);
  require(PMPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, comm));
  refusal_ = check_settings(settings, all);
  if (!refusal_ || !std::all_of(all.begin(), all.end(), [](const auto& one) { return one.able; }))
    return false;

  int joined = 1;
  if (index != 0) {
    joined = when_descriptor_arrives([&] {
               return ops().open_segment(&all[members[0]].segment, segment_size, &segment, &held);
             }).has_value();
    hold.reset(held);
  }
  if (joined != 0 && count > 1)
    node_.emplace(Board(segment, std::move(hold), std::move(members), index), own.settings);
  require(PMPI_Allreduce(MPI_IN_PLACE, &joined, 1, MPI_INT, MPI_MIN, comm));
  return joined != 0;
}

}  // namespace xe::glue::collective
