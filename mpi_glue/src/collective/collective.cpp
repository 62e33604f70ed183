// Turns MPI's arguments into tasks.
//
// A call is declined for what is equal on all ranks, or for an argument that MPI will refuse
// without communicating. It never is for a kind of memory or the shape of a datatype, nor for one
// buffer given as both input and output, which not every MPI refuses.
#include "collective/collective.hpp"

#include "collective/operand.hpp"
#include "collective/team.hpp"
#include "data/reduction.hpp"
#include "runtime/errors.hpp"

namespace xe::glue::collective {
namespace {

// `body` returns false to decline.
template <class Body>
Outcome with_team(const char* call, MPI_Comm comm, Body body) {
  if (comm == MPI_COMM_NULL) return std::nullopt;
  const auto team = Team::of(comm);
  if (!team) return raise(comm, call, team.error());
  if (*team == nullptr) return std::nullopt;
  Batch batch;
  const auto taken = attempt([&] { return body(**team, batch); });
  if (batch.check(taken) && !*taken) return std::nullopt;
  batch.wait();
  return batch.error() ? raise(comm, call, *batch.error()) : MPI_SUCCESS;
}

bool is_rank(const Team& team, int rank) { return rank >= 0 && rank < team.size(); }

// `task` has all but its buffers. A rank that gets nothing may pass any `receive`.
bool run_reduction(Team& team, Batch& batch, Task task, const void* send, void* receive,
                   bool gets_result) {
  const void* input = send == MPI_IN_PLACE ? receive : send;
  if (task.size == 0 || input == nullptr || input == MPI_IN_PLACE) return false;
  if (gets_result && (receive == nullptr || receive == MPI_IN_PLACE)) return false;
  task.input = buffer_at(input);
  if (gets_result) task.output = receive == input ? task.input : buffer_at(receive);
  team.run(batch, task);
  return true;
}

// `count_of` gives each rank's number of elements.
template <class CountOf>
Outcome scatter_reduced(const char* call, const void* send, void* receive, CountOf count_of,
                        MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  const auto reduction = reduction_of(op, type);
  if (!reduction) return std::nullopt;
  return with_team(call, comm, [&](Team& team, Batch& batch) {
    boost::container::small_vector<size_t, 32> bounds{0};
    for (int rank = 0; rank < team.size(); rank++) {
      if (count_of(rank) < 0) return false;
      bounds.push_back(bounds.back() + count_of(rank) * size_of(reduction->type));
    }
    const Task task{.pattern = Pattern::reduce_scatter,
                    .size = bounds.back(),
                    .bounds = {bounds.data(), bounds.size()},
                    .reduction = *reduction};
    return run_reduction(team, batch, task, send, receive, count_of(team.rank()) != 0);
  });
}

template <class Count>
Outcome scatter_reduced_by(const Count* counts, const void* send, void* receive, MPI_Datatype type,
                           MPI_Op op, MPI_Comm comm) {
  if (counts == nullptr) return std::nullopt;
  return scatter_reduced(
      "MPI_Reduce_scatter", send, receive, [=](int rank) { return counts[rank]; }, type, op, comm);
}

// An allgather or alltoall; the counts are those of one block.
Outcome exchange(const char* call, Pattern pattern, const void* send, MPI_Count send_count,
                 MPI_Datatype send_type, void* receive, MPI_Count receive_count,
                 MPI_Datatype receive_type, MPI_Comm comm) {
  return with_team(call, comm, [&](Team& team, Batch& batch) {
    Operand output(receive, receive_count * team.size(), receive_type);
    if (output.size() == 0) return false;
    Task task{.pattern = pattern, .size = output.size() / team.size()};
    if (send == MPI_IN_PLACE) {
      task.output = output.read(batch);
      task.input = task.output + (pattern == Pattern::allgather ? team.rank() * task.size : 0);
      team.run(batch, task);
    } else {
      Operand input(send, send_count * (pattern == Pattern::alltoall ? team.size() : 1), send_type);
      if (input.size() != task.input_size(team.size())) return false;
      task.input = input.read(batch);
      task.output = output.reserve(batch);
      if (pattern == Pattern::allgather && task.in_place()) {
        // The first block is about to be overwritten.
        task.input = task.output + team.rank() * task.size;
        batch.copy(task.input, task.output, task.size);
        batch.wait();
      }
      team.run(batch, task);
    }
    output.write_back(batch);
    return true;
  });
}

}  // namespace

Outcome allreduce(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm) {
  const auto reduction = reduction_of(op, type);
  if (!reduction || count < 0) return std::nullopt;
  return with_team("MPI_Allreduce", comm, [&](Team& team, Batch& batch) {
    const Task task{.pattern = Pattern::allreduce,
                    .size = count * size_of(reduction->type),
                    .reduction = *reduction};
    return run_reduction(team, batch, task, send, receive, true);
  });
}

Outcome reduce(const void* send, void* receive, MPI_Count count, MPI_Datatype type, MPI_Op op,
               int root, MPI_Comm comm) {
  const auto reduction = reduction_of(op, type);
  if (!reduction || count < 0) return std::nullopt;
  return with_team("MPI_Reduce", comm, [&](Team& team, Batch& batch) {
    if (!is_rank(team, root) || (send == MPI_IN_PLACE && team.rank() != root)) return false;
    const Task task{.pattern = Pattern::reduce,
                    .size = count * size_of(reduction->type),
                    .root = root,
                    .reduction = *reduction};
    return run_reduction(team, batch, task, send, receive, team.rank() == root);
  });
}

Outcome reduce_scatter(const void* send, void* receive, const int* counts, MPI_Datatype type,
                       MPI_Op op, MPI_Comm comm) {
  return scatter_reduced_by(counts, send, receive, type, op, comm);
}

Outcome reduce_scatter(const void* send, void* receive, const MPI_Count* counts, MPI_Datatype type,
                       MPI_Op op, MPI_Comm comm) {
  return scatter_reduced_by(counts, send, receive, type, op, comm);
}

Outcome reduce_scatter_block(const void* send, void* receive, MPI_Count count, MPI_Datatype type,
                             MPI_Op op, MPI_Comm comm) {
  return scatter_reduced(
      "MPI_Reduce_scatter_block", send, receive, [=](int) { return count; }, type, op, comm);
}

Outcome allgather(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive,
                  MPI_Count receive_count, MPI_Datatype receive_type, MPI_Comm comm) {
  return exchange("MPI_Allgather", Pattern::allgather, send, send_count, send_type, receive,
                  receive_count, receive_type, comm);
}

Outcome alltoall(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive,
                 MPI_Count receive_count, MPI_Datatype receive_type, MPI_Comm comm) {
  return exchange("MPI_Alltoall", Pattern::alltoall, send, send_count, send_type, receive,
                  receive_count, receive_type, comm);
}

Outcome bcast(void* buffer, MPI_Count count, MPI_Datatype type, int root, MPI_Comm comm) {
  return with_team("MPI_Bcast", comm, [&](Team& team, Batch& batch) {
    Operand data(buffer, count, type);
    if (data.size() == 0 || !is_rank(team, root)) return false;
    const bool is_root = team.rank() == root;
    const Buffer bytes = is_root ? data.read(batch) : data.reserve(batch);
    team.run(batch, {.pattern = Pattern::spread,
                     .size = data.size(),
                     .input = is_root ? bytes : Buffer{},
                     .output = bytes,
                     .root = root,
                     .wanted = {0, data.size()}});
    if (!is_root) data.write_back(batch);
    return true;
  });
}

}  // namespace xe::glue::collective
