#include "strategy/group.hpp"

#include "engine/executor.hpp"
#include "runtime/nodes.hpp"
#include "runtime/settings.hpp"

namespace xe::glue {
namespace {

void run_to_end(Call& call, Executor& executor) {
  executor.start();
  executor.wait();
  require(executor.result());
  call.set_done();
}

}  // namespace

Group::Group(MPI_Comm handle) : comm(handle) {
  if (comm == MPI_COMM_NULL) return;
  team_ = team_of(comm);
  if (team_ != nullptr) {
    rank = topology().rank;
    size = topology().size();
    inter = roster().remote_size() != 0;
    peers = inter ? roster().remote_size() : size;
    return;
  }
  rank = rank_in(comm);
  size = peers = ranks_in(comm);
  inter = is_inter(comm);
  if (inter) require(PMPI_Comm_remote_size(comm, &peers));
}

bool Group::has_engine() const {
  if (team_ == nullptr) return false;
  if (!roster().settings) throw Error(roster().settings.error());
  return settings().algorithm != Algorithm::mpi;
}

void Group::run(Call& call, FunctionRef<void(Schedule&, Packing&)> build,
                const std::optional<RecentCalls::Key>& key) const {
  const auto fill = [&](Schedule& schedule) {
    Packing packing(schedule, settings().host_route
                                  ? Placement::on_host("XE_MPI_GLUE_HOST_ROUTE is set")
                                  : Placement());
    build(schedule, packing);
    packing.write_back();
  };
  if (!call.is_blocking()) {
    auto executor = std::make_shared<Executor>(team_->roster(), team_->next_collective());
    fill(executor->schedule);
    call.operation().task = std::move(executor);
    return;
  }
  if (!key) {
    Executor executor(team_->roster(), team_->next_collective());
    fill(executor.schedule);
    return run_to_end(call, executor);
  }
  auto executor = std::make_unique<Executor>(team_->roster(), team_->next_collective());
  fill(executor->schedule);
  run_to_end(call, *executor);
  if (!team_->recent_calls) team_->recent_calls = std::make_shared<RecentCalls>();
  team_->recent_calls->add(*key, std::move(executor));
}

bool Group::repeat(Call& call, const RecentCalls::Key& key) const {
  Executor* executor =
      team_ != nullptr && team_->recent_calls ? team_->recent_calls->find(key) : nullptr;
  if (executor == nullptr) return false;
  executor->renumber(team_->next_collective());
  run_to_end(call, *executor);
  return true;
}

void Group::skip() const {
  if (team_ != nullptr) team_->next_collective();
}

void refuse_aliasing() {
  if (!aliasing_is_checked()) return;
  refuse(FI_EFAULT, "the send and receive buffers must not be aliased; use MPI_IN_PLACE");
}

}  // namespace xe::glue
