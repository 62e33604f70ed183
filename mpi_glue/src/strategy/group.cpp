#include "strategy/group.hpp"

#include "algorithm/shares.hpp"
#include "engine/executor.hpp"
#include "runtime/nodes.hpp"
#include "runtime/provider.hpp"
#include "runtime/settings.hpp"

namespace xe::glue {
namespace {

void run_to_end(Call& call, Executor& executor) {
  executor.start();
  executor.wait();
  require(executor.result());
  call.set_done();
}

// Returns false for a buffer whose schedule cannot be repeated. It asks the driver nothing.
bool describe(const Blocks* blocks, RecentCalls::Buffer& buffer) {
  if (blocks == nullptr) return true;
  buffer.address = blocks->address.get();
  if (!blocks->is_regular()) return false;
  if (blocks->in_place()) return true;
  buffer.count = blocks->count();
  buffer.type = blocks->type();
  const Shape* shape = known_plain_shape(buffer.type);
  return shape != nullptr && buffer.count > 0 && buffer.count <= MPI_Count(algorithm::kSmall) &&
         buffer.count * shape->size <= MPI_Count(algorithm::kSmall) &&
         (!gpus_present() || glue_ops().is_known_not_device(buffer.address));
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
  if (!key_) {
    Executor executor(team_->roster(), team_->next_collective());
    fill(executor.schedule);
    return run_to_end(call, executor);
  }
  auto executor = std::make_unique<Executor>(team_->roster(), team_->next_collective());
  fill(executor->schedule);
  run_to_end(call, *executor);
  if (!team_->recent_calls) team_->recent_calls = std::make_shared<RecentCalls>();
  team_->recent_calls->add(*key_, std::move(executor));
}

bool Group::repeat(Call& call, const Blocks* sent, const Blocks* received, int root, MPI_Op op) {
  // A schedule grows with the number of ranks, so this bounds the memory that kept ones hold.
  constexpr int kMaxRanks = 64;
  if (!call.is_blocking() || team_ == nullptr || inter || size > kMaxRanks) return false;
  // Threads share MPI_COMM_SELF for collectives, which the stock MPI bears, and the cache has no
  // lock.
  if (size == 1) return false;
  RecentCalls::Key key{call.site().call, {}, {}, root, op};
  if (!describe(sent, key.sent) || !describe(received, key.received)) return false;
  // With nothing but MPI_IN_PLACE, the key would lack the count.
  if (key.sent.count == 0 && key.received.count == 0) return false;
  Executor* executor = team_->recent_calls ? team_->recent_calls->find(key) : nullptr;
  if (executor == nullptr) {
    key_ = key;
    return false;
  }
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
