#include "benchmarks/collective_call.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace xe::bench {
namespace {

// In the order of CollectiveCall::Kind.
constexpr std::array<Pattern, 9> kPatterns{{
    {"allreduce", false, Pattern::sum, Pattern::all, false},
    {"reduce", false, Pattern::sum, Pattern::root, false},
    {"reduce-scatter", true, Pattern::sum, Pattern::all, true},
    {"scan", false, Pattern::prefix_sum, Pattern::all, false},
    {"allgather", false, Pattern::every_block, Pattern::all, true},
    {"gather", false, Pattern::every_block, Pattern::root, true},
    {"scatter", true, Pattern::one_block, Pattern::all, true},
    {"alltoall", true, Pattern::every_block, Pattern::all, true},
    {"bcast", false, Pattern::one_block, Pattern::others, false},
}};

constexpr std::array<std::string_view, 4> kForms{"blocking", "nonblocking", "persistent",
                                                 "varying"};

}  // namespace

#if MPI_VERSION >= 4
#define XE_PERSISTENT(name, ...) name##_init(__VA_ARGS__, MPI_INFO_NULL, &request_)
#else
#define XE_PERSISTENT(name, ...) throw std::runtime_error("persistent collectives need MPI 4")
#endif

#define XE_IN_FORM(name, nonblocking_name, ...)                                    \
  static_cast<void>(form_ == blocking ? name(__VA_ARGS__, MPI_COMM_WORLD)          \
                    : form_ == nonblocking                                         \
                        ? nonblocking_name(__VA_ARGS__, MPI_COMM_WORLD, &request_) \
                        : XE_PERSISTENT(name, __VA_ARGS__, MPI_COMM_WORLD))

const Pattern& Pattern::named(std::string_view name) {
  return kPatterns.at(std::ranges::find(kPatterns, name, &Pattern::name) - kPatterns.begin());
}

CollectiveCall::CollectiveCall(const Pattern& pattern, std::string_view form,
                               const Arguments& arguments)
    : kind_(static_cast<Kind>(&pattern - kPatterns.data())),
      form_(static_cast<Form>(std::ranges::find(kForms, form) - kForms.begin())),
      arguments_(arguments) {
  if (form_ == persistent) call();
  if (form_ != varying) return;
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  counts_.assign(ranks, arguments.count);
  for (int rank = 0; rank < ranks; ++rank) places_.push_back(rank * arguments.count);
}

CollectiveCall::~CollectiveCall() {
  if (request_ != MPI_REQUEST_NULL) MPI_Request_free(&request_);
}

void CollectiveCall::run() {
  if (form_ == varying) return call_varying();
  form_ == persistent ? static_cast<void>(MPI_Start(&request_)) : call();
  if (form_ != blocking) MPI_Wait(&request_, MPI_STATUS_IGNORE);
}

void CollectiveCall::call() {
  const auto& [in, out, count, type, op, root] = arguments_;
  switch (kind_) {
    case allreduce:
      return XE_IN_FORM(MPI_Allreduce, MPI_Iallreduce, in, out, count, type, op);
    case reduce:
      return XE_IN_FORM(MPI_Reduce, MPI_Ireduce, in, out, count, type, op, root);
    case reduce_scatter:
      return XE_IN_FORM(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in, out, count, type,
                        op);
    case scan:
      return XE_IN_FORM(MPI_Scan, MPI_Iscan, in, out, count, type, op);
    case allgather:
      return XE_IN_FORM(MPI_Allgather, MPI_Iallgather, in, count, type, out, count, type);
    case gather:
      return XE_IN_FORM(MPI_Gather, MPI_Igather, in, count, type, out, count, type, root);
    case scatter:
      return XE_IN_FORM(MPI_Scatter, MPI_Iscatter, in, count, type, out, count, type, root);
    case alltoall:
      return XE_IN_FORM(MPI_Alltoall, MPI_Ialltoall, in, count, type, out, count, type);
    case bcast:
      return XE_IN_FORM(MPI_Bcast, MPI_Ibcast, out, count, type, root);
  }
}

void CollectiveCall::call_varying() const {
  const auto& [in, out, count, type, op, root] = arguments_;
  const int* counts = counts_.data();
  const int* places = places_.data();
  MPI_Comm world = MPI_COMM_WORLD;
  if (kind_ == reduce_scatter) MPI_Reduce_scatter(in, out, counts, type, op, world);
  if (kind_ == allgather) MPI_Allgatherv(in, count, type, out, counts, places, type, world);
  if (kind_ == gather) MPI_Gatherv(in, count, type, out, counts, places, type, root, world);
  if (kind_ == scatter) MPI_Scatterv(in, counts, places, type, out, count, type, root, world);
  if (kind_ == alltoall) MPI_Alltoallv(in, counts, places, type, out, counts, places, type, world);
}

}  // namespace xe::bench
