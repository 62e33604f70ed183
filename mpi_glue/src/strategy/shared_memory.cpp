#include "strategy/shared_memory.hpp"

#include <algorithm>

#include "data/data.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/nodes.hpp"
#include "runtime/progress.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

struct SharedWindow {
  Hold segment;
  std::vector<SharedPart> parts;
};

std::shared_ptr<SharedWindow> shared_window(MPI_Win win) {
  if (win == MPI_WIN_NULL) return nullptr;
  return attempt([&] { return WindowAttribute<SharedWindow>::find(win); }).value_or(nullptr);
}

// Succeeds or fails on all ranks together.
void* map_segment(size_t size, MPI_Comm comm, Hold& segment) {
  const auto agree = [&](const Status& own) {
    const bool failed = on_any_rank(!own, comm);
    require(own);
    if (failed) refuse(FI_ENOMEM, "another rank could not map {} bytes of shared memory", size);
  };
  void* address = nullptr;
  fi_xe_verbs_handle handle{};
  fi_xe_verbs_hold* hold = nullptr;
  const bool creates = rank_in(comm) == 0;
  const Status created =
      creates ? checked(ops().create_segment(size, &address, &handle, &hold)) : Status();
  segment.reset(hold);
  agree(created);
  require(PMPI_Bcast(&handle, sizeof handle, MPI_BYTE, 0, comm));
  Status opened;
  if (!creates) {
    opened =
        when_descriptor_arrives([&] { return ops().open_segment(&handle, size, &address, &hold); });
    segment.reset(hold);
  }
  agree(opened);
  return address;
}

}  // namespace

int allocate_shared_window(MPI_Aint size, MPI_Aint unit, MPI_Info info, MPI_Comm comm,
                           void* address, MPI_Win* win) {
  return guarded({"MPI_Win_allocate_shared", Owner::of_comm(comm)}, [&] {
    if (comm == MPI_COMM_NULL || size < 0 || unit <= 0 || address == nullptr || is_inter(comm) ||
        ranks_in(comm) == 1 || require(nodes_of(comm))->count > 1) {
      return XE_LARGE_FORM(PMPI_Win_allocate_shared)(size, unit, info, comm, address, win);
    }
    const auto window = std::make_shared<SharedWindow>();
    const SharedPart own{size, unit, nullptr};
    window->parts.resize(ranks_in(comm));
    require(PMPI_Allgather(&own, sizeof own, MPI_BYTE, window->parts.data(), sizeof own, MPI_BYTE,
                           comm));
    size_t total = 0;
    for (const SharedPart& part : window->parts) total += part.size;
    void* next = map_segment(std::max<size_t>(total, 1), comm, window->segment);
    for (SharedPart& part : window->parts) {
      part.address = std::exchange(next, offset_by(next, part.size));
    }
    void* base = window->parts[rank_in(comm)].address;
    require(XE_LARGE_FORM(PMPI_Win_create)(base, size, unit, info, comm, win));
    WindowAttribute<SharedWindow>::attach(*win, window);
    *static_cast<void**>(address) = base;
    return MPI_SUCCESS;
  });
}

std::optional<SharedPart> shared_part(MPI_Win win, int rank) {
  const auto window = shared_window(win);
  if (!window) return std::nullopt;
  const auto& parts = window->parts;
  if (rank == MPI_PROC_NULL) {
    const auto first = std::find_if(parts.begin(), parts.end(),
                                    [](const SharedPart& part) { return part.size > 0; });
    return first != parts.end() ? *first : parts.front();
  }
  if (rank < 0 || size_t(rank) >= parts.size()) return std::nullopt;
  return parts[rank];
}

int window_attribute(MPI_Win win, int key, void* value, int* flag) {
  static constinit int shared_flavor = MPI_WIN_FLAVOR_SHARED;
  const int code = PMPI_Win_get_attr(win, key, value, flag);
  if (code == MPI_SUCCESS && key == MPI_WIN_CREATE_FLAVOR && shared_window(win)) {
    *static_cast<int**>(value) = &shared_flavor;
  }
  return code;
}

}  // namespace xe::glue
