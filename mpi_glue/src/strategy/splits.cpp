#include "strategy/splits.hpp"

#include "runtime/binding.hpp"
#include "runtime/info.hpp"
#include "runtime/nodes.hpp"
#include "runtime/settings.hpp"

namespace xe::glue {
namespace {

constexpr const char* kResourceKey = "mpi_hw_resource_type";
constexpr const char* kSharedMemory = "mpi_shared_memory";
constexpr const char* kUnguided = "";

// The resource that a split asks for, or nothing if MPI does not need the nodes for it.
std::optional<std::string> resource_of(int kind, [[maybe_unused]] MPI_Info info) {
  if (kind == MPI_COMM_TYPE_SHARED) return kSharedMemory;
#if XE_MPI_4
  if (kind == MPI_COMM_TYPE_HW_UNGUIDED) return kUnguided;
  if (kind == MPI_COMM_TYPE_HW_GUIDED) return info_value(info, kResourceKey);
#endif
#if XE_MPI_4_1
  if (kind == MPI_COMM_TYPE_RESOURCE_GUIDED) return info_value(info, kResourceKey);
#endif
  return std::nullopt;
}

OwnedComm split(MPI_Comm comm, int color, int key) {
  OwnedComm part;
  require(PMPI_Comm_split(comm, color, key, &part.handle));
  return part;
}

// Null unless it is smaller than the whole.
OwnedComm proper_part(const OwnedComm& whole, int color) {
  OwnedComm part = split(whole.handle, color, 0);
  return ranks_in(part.handle) < ranks_in(whole.handle) ? std::move(part) : OwnedComm();
}

int own_node(MPI_Comm intra) { return require(nodes_of(intra))->of_rank[rank_in(intra)]; }

// The highest level at which the ranks part. As in MPICH, `info` is told which that was.
OwnedComm split_unguided(const OwnedComm& members, MPI_Info info) {
  for (const std::string_view level :
       {"node", "package", "numanode", "core", "hwthread", "bindset"}) {
    OwnedComm part =
        proper_part(members, level == "node" ? own_node(members.handle) : bound_instance(level));
    if (part.handle == MPI_COMM_NULL) continue;
    if (info != MPI_INFO_NULL) require(PMPI_Info_set(info, kResourceKey, level.data()));
    return part;
  }
  return {};
}

}  // namespace

int split_by_type(MPI_Comm comm, int kind, int key, MPI_Info info, MPI_Comm* part) {
  const auto library = [&] { return PMPI_Comm_split_type(comm, kind, key, info, part); };
  if (!nodes_hidden() || comm == MPI_COMM_NULL || part == nullptr) return library();
  return guarded({"MPI_Comm_split_type", Owner::of_comm(comm)}, [&] {
    OwnedComm merged;
    if (is_inter(comm)) require(PMPI_Intercomm_merge(comm, 0, &merged.handle));
    MPI_Comm all = is_inter(comm) ? merged.handle : comm;
    // Ranks that pass MPI_UNDEFINED have to learn what the others want.
    const auto resource = resource_of(kind, info);
    if (!on_any_rank(resource.has_value(), all)) return library();

    const int node = own_node(all);
    const bool unguided = resource == kUnguided && all == comm;
    OwnedComm result = split(comm, !resource ? MPI_UNDEFINED : unguided ? 0 : node, key);
    if (result.handle != MPI_COMM_NULL && resource != kSharedMemory && all == comm) {
      result =
          unguided ? split_unguided(result, info) : proper_part(result, bound_instance(*resource));
    }
    if (result.handle != MPI_COMM_NULL && info != MPI_INFO_NULL) {
      require(PMPI_Comm_set_info(result.handle, info));
    }
    *part = std::exchange(result.handle, MPI_COMM_NULL);
    return MPI_SUCCESS;
  });
}

}  // namespace xe::glue
