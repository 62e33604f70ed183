#include "strategy/reductions.hpp"

#include "algorithm/broadcast.hpp"
#include "data/combine.hpp"
#include "data/reduction.hpp"
#include "runtime/half_types.hpp"
#include "runtime/nodes.hpp"
#include "strategy/group.hpp"
#include "strategy/pipeline.hpp"

namespace xe::glue {
namespace {

using algorithm::Method;

// The numbers of elements that this rank gives and gets.
struct Counts {
  MPI_Count input;
  MPI_Count output;
  bool has_receive_buffer = true;
  bool scatters = false;
};

// The packed input and output, which lie where this rank computes, and how to reduce them.
struct Operands {
  // Reduces the inputs of the local group.
  void reduce(const Span& result, algorithm::Wanted wanted, bool scatters = false) const {
    const bool tries_direct = group.roster().has_gpu && !group.settings().host_route;
    algorithm::reduce(schedule, group.topology(),
                      {input, result, wanted, scatters, method, tries_direct});
  }

  // On an intercommunicator, the first rank of a group sends that group's result to the other.
  void send_local_result(int remote_rank) const {
    const Span result = schedule.scratch(input.device, group.rank == 0 ? input.size : 0);
    reduce(result, [&](int rank) { return rank == 0 ? input.range() : Range(); });
    schedule.fence();
    schedule.send(group.first_peer() + remote_rank, result);
  }

  // The same in both directions. `room` matters only on the first rank.
  void exchange_results(const Span& room) const {
    send_local_result(0);
    if (group.rank == 0) schedule.receive(group.first_peer(), room);
    schedule.fence();
  }

  const Group& group;
  Schedule& schedule;
  Span input;
  Span output;
  Method method;
};

Method method_for(const Group& group, size_t bytes) {
  if (group.settings().algorithm == Algorithm::one_step) return Method::one_step;
  return group.has_default_settings() && bytes <= algorithm::kSmall ? Method::small : Method::large;
}

Placement placement_for(Device* device, kernels::Reduction reduction, Method method) {
  if (device == nullptr || method == Method::small) return Placement::on_host(nullptr);
  if (!can_compute(device, reduction)) return Placement::on_host("fp64 on a device without it");
  return {device, alignment_of(reduction.type)};
}

// The ranks must all make the same calls, so all pipeline if one has device memory.
void leave_to_mpi(Call& call, const Reduced& arguments, const Group& group, Counts counts) {
  if (group.inter) group.skip();
  arguments.op = host_op(arguments.op, arguments.type);
  const bool in_place = arguments.input.get() == MPI_IN_PLACE;
  const Access access = in_place ? Access::both : Access::read;
  const Buffer input{in_place ? arguments.output : arguments.input, arguments.counts,
                     arguments.type};
  const Buffer output{arguments.output, arguments.counts, arguments.type};
  const bool has_output = !in_place && counts.output != 0;
  if (!counts.scatters && !group.inter && group.has_gpu() && is_worth_pipelining(call, input) &&
      on_any_rank(input.on_device() || (has_output && output.on_device()), group.comm)) {
    std::vector lanes{lane_of(call, input, access, kReductionOnCpu)};
    if (has_output) lanes.push_back(lane_of(call, output, Access::write, kReductionOnCpu));
    return pipeline(call, input, std::move(lanes), kReductionOnCpu);
  }
  stage(call, input.address, {{0, counts.input, input.type}}, access, kReductionOnCpu);
  if (!has_output) return;
  stage(call, output.address, {{0, counts.output, output.type}}, Access::write, kReductionOnCpu);
}

// Without a root, every rank has an output.
bool repeat(Call& call, const Reduced& arguments, Group& group, int root = MPI_UNDEFINED) {
  const Blocks input(arguments.input, arguments.counts, arguments.type);
  const Blocks output(arguments.output, arguments.counts, arguments.type);
  const bool has_output = root == MPI_UNDEFINED || group.is_root(root);
  return group.repeat(call, &input, has_output ? &output : nullptr, root, arguments.op);
}

void plan(Call& call, const Reduced& arguments, const Group& group, Counts counts,
          FunctionRef<void(const Operands&)> build) {
  // A rank that gets nothing from a reduce-scatter or an exclusive scan may still work in place.
  const bool in_place = arguments.input.get() == MPI_IN_PLACE && !group.inter;
  const Address source = in_place ? arguments.output : arguments.input;
  const auto given = Blocks(source, counts.input, arguments.type).pieces(1);
  const auto gotten = Blocks(arguments.output, counts.output, arguments.type).pieces(1);
  if (group.size == 0 || !given || !gotten) return;

  const auto reduction = reduction_of(arguments.op, arguments.type);
  if (!reduction || !group.has_engine()) return leave_to_mpi(call, arguments, group, counts);

  const Data input = given->front().data(source.get());
  const Data output = gotten->front().data(arguments.output.get());
  const bool same =
      counts.has_receive_buffer && source.get() == arguments.output.get() && input.bytes() != 0;
  if (same && !in_place && !group.inter) refuse_aliasing();
  group.run(call, [&](Schedule& schedule, Packing& packing) {
    if (input.bytes() == 0 && output.bytes() == 0) return;
    const Method method = method_for(group, std::max(input.bytes(), output.bytes()));
    if (!packing.placement.device) {
      Device* device = input.device() != nullptr ? input.device() : output.device();
      packing.placement = placement_for(device, *reduction, method);
    }
    schedule.reduction = *reduction;
    const Span packed = packing.input(input);
    const bool overlaps = same && (group.inter || counts.input != counts.output);
    const Span result = packing.output(output, overlaps ? Copy::always : Copy::if_needed);
    schedule.fence();
    build({group, schedule, packed, result, method});
  });
}

}  // namespace

void reduce(Call& call, const Reduced& arguments, int root, MPI_Comm comm) {
  Group group(comm);
  const bool is_root = group.is_root(root);
  const bool gives = group.has_block(root);
  if (!group.is_valid_root(root)) return;
  if (gives && !is_root && arguments.input.get() == MPI_IN_PLACE && arguments.counts[0] != 0)
    return;
  if (root == MPI_PROC_NULL && arguments.type == MPI_DATATYPE_NULL && group.has_engine()) {
    return group.run(call, [](Schedule&, Packing&) {});
  }
  if (repeat(call, arguments, group, root)) return;
  const MPI_Count count = arguments.counts[0];
  plan(call, arguments, group, {gives ? count : 0, is_root ? count : 0, is_root},
       [&](const Operands& own) {
         if (root == MPI_ROOT) return own.schedule.receive(group.first_peer(), own.output);
         if (group.inter) return own.send_local_result(root);
         own.reduce(own.output,
                    [&](int rank) { return rank == root ? own.input.range() : Range(); });
       });
}

void allreduce(Call& call, const Reduced& arguments, MPI_Comm comm) {
  Group group(comm);
  if (repeat(call, arguments, group)) return;
  const MPI_Count count = arguments.counts[0];
  plan(call, arguments, group, {count, count}, [&](const Operands& own) {
    if (!group.inter) return own.reduce(own.output, [&](int) { return own.input.range(); });
    own.exchange_results(own.output);
    algorithm::broadcast(own.schedule, group.topology(), own.output, 0);
  });
}

void reduce_scatter(Call& call, const Reduced& arguments, MPI_Comm comm) {
  Group group(comm);
  if (group.size == 0 || arguments.counts.is_null_array() || repeat(call, arguments, group)) return;
  boost::container::small_vector<MPI_Count, 16> bounds{0};
  for (int rank = 0; rank < group.size; ++rank) {
    if (arguments.counts[rank] < 0) return;
    bounds.push_back(bounds.back() + arguments.counts[rank]);
  }
  const Counts counts{bounds.back(), arguments.counts[group.rank], true, true};
  plan(call, arguments, group, counts, [&](const Operands& own) {
    const size_t element = size_of(own.schedule.reduction.type);
    const auto part_of = [&](int rank) {
      return Range{bounds[rank] * element, (bounds[rank + 1] - bounds[rank]) * element};
    };
    if (!group.inter) return own.reduce(own.output, part_of, true);
    const Span all = own.schedule.scratch(own.input.device, group.rank == 0 ? own.input.size : 0);
    own.exchange_results(all);
    if (group.rank != 0) return own.schedule.receive(0, own.output);
    for (int rank = 1; rank < group.size; ++rank) own.schedule.send(rank, all.part(part_of(rank)));
    own.schedule.copy(own.output, all.part(part_of(0)));
  });
}

void scan(Call& call, const Reduced& arguments, Prefix prefix, MPI_Comm comm) {
  Group group(comm);
  if (group.inter || repeat(call, arguments, group)) return;
  const MPI_Count count = arguments.counts[0];
  const bool gets = prefix == Prefix::inclusive || group.rank != 0;
  plan(call, arguments, group, {count, gets ? count : 0}, [&](const Operands& own) {
    algorithm::scan(own.schedule, group.topology(), own.input, own.output, prefix);
  });
}

}  // namespace xe::glue
