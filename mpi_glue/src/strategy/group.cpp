#include "strategy/group.hpp"

#include "engine/executor.hpp"
#include "runtime/nodes.hpp"
#include "runtime/settings.hpp"

namespace xe::glue {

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

void Group::run(Call& call, FunctionRef<void(Schedule&, Packing&)> build) const {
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
  Executor executor(team_->roster(), team_->next_collective());
  fill(executor.schedule);
  executor.start();
  executor.wait();
  require(executor.result());
  call.set_done();
}

void Group::skip() const {
  if (team_ != nullptr) team_->next_collective();
}

void refuse_aliasing() {
  if (!aliasing_is_checked()) return;
  refuse(FI_EFAULT, "the send and receive buffers must not be aliased; use MPI_IN_PLACE");
}

}  // namespace xe::glue
