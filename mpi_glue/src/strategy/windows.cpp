#include "strategy/windows.hpp"

#include <numeric>

#include "request/tracker.hpp"
#include "runtime/info.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/nodes.hpp"
#include "runtime/progress.hpp"
#include "runtime/settings.hpp"
#include "strategy/memory_kinds.hpp"

namespace xe::glue {
namespace {

bool is_allocated(const NewWindow& wanted) {
  return wanted.flavor == MPI_WIN_FLAVOR_ALLOCATE || wanted.flavor == MPI_WIN_FLAVOR_SHARED;
}

bool wants_device(MPI_Info info) {
  return info_value(info, "mpi_memory_alloc_kinds") == "level_zero:device";
}

// Null where MPI is to make the window, or to refuse it.
Team* team_for(const NewWindow& wanted) {
  if (wanted.comm == MPI_COMM_NULL || wanted.size < 0 || wanted.unit <= 0 || !wanted.win ||
      (wanted.base == nullptr && (is_allocated(wanted) || wanted.size != 0))) {
    return nullptr;
  }
  Team* team = team_of(wanted.comm);
  if (team == nullptr) return nullptr;
  const Roster& roster = *team->roster();
  if (roster.remote_size() != 0 || (!kMpich && !roster.has_gpu)) return nullptr;
  const bool shared = wanted.flavor == MPI_WIN_FLAVOR_SHARED;
  return shared && require(nodes_of(wanted.comm))->count > 1 ? nullptr : team;
}

Storage allocate(const NewWindow& wanted) {
  const bool shared = wanted.flavor == MPI_WIN_FLAVOR_SHARED;
  const bool packed = shared && info_value(wanted.info, "alloc_shared_noncontig") != "true";
  return {{wanted.size, wants_device(wanted.info), packed},
          shared,
          [&] { return chosen_device(wanted.info); },
          require(nodes_of(wanted.comm))->of_rank,
          wanted.comm};
}

// MPI's window describes the same memory, for Fortran's attribute calls, which do not reach the
// glue. Open MPI would fail to register device memory, so it is given none. It may have
// a component for allocated windows where it has none for others.
void create_handle(const NewWindow& wanted, void* base) {
  if (!kMpich && is_allocated(wanted)) {
    void* unused = nullptr;
    return require(wanted.flavor == MPI_WIN_FLAVOR_SHARED
                       ? PMPI_Win_allocate_shared(0, int(wanted.unit), wanted.info, wanted.comm,
                                                  static_cast<void*>(&unused), wanted.win)
                       : PMPI_Win_allocate(0, int(wanted.unit), wanted.info, wanted.comm,
                                           static_cast<void*>(&unused), wanted.win));
  }
  const bool hides = !kMpich && on_device(base, wanted.size, MPI_BYTE);
  require(wanted.flavor == MPI_WIN_FLAVOR_DYNAMIC
              ? PMPI_Win_create_dynamic(wanted.info, wanted.comm, wanted.win)
              : XE_LARGE_FORM(PMPI_Win_create)(hides ? nullptr : base, hides ? 0 : wanted.size,
                                               wanted.unit, wanted.info, wanted.comm, wanted.win));
}

// For a window that is MPI's own. It is collective, so that no rank is left waiting.
void refuse_device_memory(const NewWindow& wanted) {
  if (wanted.comm == MPI_COMM_NULL || wanted.size < 0 || is_inter(wanted.comm)) return;
  if (on_any_rank(is_allocated(wanted) ? wants_device(wanted.info)
                                       : on_device(wanted.base, wanted.size, MPI_BYTE),
                  wanted.comm)) {
    refuse_device_window();
  }
}

std::vector<int> ranks_in_window(MPI_Group group, MPI_Win win) {
  int size = 0;
  require(PMPI_Group_size(group, &size));
  std::vector<int> numbers(size);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::vector<int> ranks(size);
  if (size == 0) return ranks;
  MPI_Group whole = MPI_GROUP_NULL;
  require(PMPI_Win_get_group(win, &whole));
  const int code = PMPI_Group_translate_ranks(group, size, numbers.data(), whole, ranks.data());
  PMPI_Group_free(&whole);
  require(code);
  if (std::ranges::count(ranks, MPI_UNDEFINED) != 0) {
    refuse(FI_EINVAL, "the group has a process that the window does not");
  }
  return ranks;
}

// Nothing is done for MPI_PROC_NULL.
int on_rank(const Site& site, MPI_Win win, int rank, FunctionRef<void(Window&)> body,
            LibraryStep library) {
  const auto checked_body = [&](Window& window) {
    const bool exists = rank == Window::kAllRanks || window.has_rank(rank);
    if (exists) body(window);
    return exists || rank == MPI_PROC_NULL;
  };
  return on_window(site, win, checked_body, library);
}

}  // namespace

void refuse_device_window() {
  require(direct_path());
  refuse(FI_EOPNOTSUPP, "one-sided calls take device memory only if every rank uses xe_verbs");
}

std::shared_ptr<Window> window_of(MPI_Win win) {
  return win != MPI_WIN_NULL && any_windows() ? WindowAttribute<Window>::find(win) : nullptr;
}

int create_window(const Site& site, const NewWindow& wanted, LibraryStep library) {
  return then_poll_detached(guarded(site, [&] {
    Team* team = team_for(wanted);
    if (team == nullptr) {
      if (wanted.comm != MPI_COMM_NULL && team_of(wanted.comm) == nullptr) {
        refuse_device_memory(wanted);
      }
      return library();
    }
    Storage storage = is_allocated(wanted) ? allocate(wanted) : Storage();
    void* base = is_allocated(wanted) ? storage.part(rank_in(wanted.comm)).address : wanted.base;
    auto window = std::make_shared<Window>(*team, wanted.comm, wanted.flavor, base, wanted.size,
                                           wanted.unit, std::move(storage));
    create_handle(wanted, base);
    WindowAttribute<Window>::attach(*wanted.win, std::move(window));
    ++window_count;
    if (is_allocated(wanted)) *static_cast<void**>(wanted.base) = base;
    return MPI_SUCCESS;
  }));
}

// The memory stays until the program's attribute callbacks have run.
int free_window(MPI_Win* win) {
  return then_poll_detached(guarded({"MPI_Win_free", Owner::of_win(*win)}, [&] {
    const auto window = window_of(*win);
    if (window) window->close();
    require(PMPI_Win_free(win));
    if (window) --window_count;
    return MPI_SUCCESS;
  }));
}

int on_window(const Site& site, MPI_Win win, FunctionRef<bool(Window&)> body, LibraryStep library) {
  return then_poll_detached(guarded(site, [&] {
    const auto window = window_of(win);
    return window && body(*window) ? MPI_SUCCESS : library();
  }));
}

int attach_memory(const Site& site, MPI_Win win, void* base, MPI_Aint size, LibraryStep library) {
  const auto attach = [&](Window& window) {
    if (window.is_dynamic() && size >= 0) window.attach(base, size);
    return window.is_dynamic() && size >= 0;
  };
  return on_window(site, win, attach, [&] {
    if (!window_of(win) && on_device(base, size, MPI_BYTE)) refuse_device_window();
    return library();
  });
}

int detach_memory(const Site& site, MPI_Win win, const void* base, LibraryStep library) {
  const auto detach = [&](Window& window) {
    if (window.is_dynamic()) window.detach(base);
    return window.is_dynamic();
  };
  return on_window(site, win, detach, library);
}

int window_attribute(const Site& site, MPI_Win win, int key, void* value, int* flag,
                     LibraryStep library) {
  const auto get = [&](Window& window) {
    const auto found = window.attribute(key);
    if (!found || value == nullptr || flag == nullptr) return false;
    *static_cast<void**>(value) = *found;
    *flag = 1;
    return true;
  };
  return on_window(site, win, get, library);
}

int lock_window(const Site& site, MPI_Win win, int type, int rank, int assertions,
                LibraryStep library) {
  const bool exclusive = type == MPI_LOCK_EXCLUSIVE;
  if ((!exclusive && type != MPI_LOCK_SHARED) || (assertions & ~MPI_MODE_NOCHECK)) return library();
  return on_rank(
      site, win, rank, [&](Window& window) { window.lock(rank, exclusive, assertions); }, library);
}

int unlock_window(const Site& site, MPI_Win win, int rank, LibraryStep library) {
  return on_rank(
      site, win, rank, [&](Window& window) { window.unlock(rank); }, library);
}

int flush_window(const Site& site, MPI_Win win, int rank, LibraryStep library) {
  return on_rank(
      site, win, rank, [&](Window& window) { window.flush(rank); }, library);
}

int fence_window(const Site& site, MPI_Win win, int assertions, LibraryStep library) {
  return on_rank(
      site, win, Window::kAllRanks, [&](Window& window) { window.fence(assertions); }, library);
}

// Peers may be waiting for this rank while it polls memory.
int sync_window(const Site& site, MPI_Win win, LibraryStep library) {
  const auto sync = [](Window&) {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    poll_engine();
    progress();
  };
  return on_rank(site, win, Window::kAllRanks, sync, library);
}

int open_epoch(const Site& site, MPI_Win win, EpochKind kind, MPI_Group group, int assertions,
               LibraryStep library) {
  if (group == MPI_GROUP_NULL) return library();
  const auto open = [&](Window& window) {
    const std::vector<int> ranks = ranks_in_window(group, win);
    kind == EpochKind::access ? window.start_epoch(ranks, assertions)
                              : window.post(ranks, assertions);
  };
  return on_rank(site, win, Window::kAllRanks, open, library);
}

int close_epoch(const Site& site, MPI_Win win, EpochKind kind, LibraryStep library) {
  const auto close = [&](Window& window) {
    kind == EpochKind::access ? window.complete_epoch() : void(window.end_exposure(true));
  };
  return on_rank(site, win, Window::kAllRanks, close, library);
}

int test_epoch(const Site& site, MPI_Win win, int* flag, LibraryStep library) {
  if (flag == nullptr) return library();
  return on_rank(
      site, win, Window::kAllRanks, [&](Window& window) { *flag = window.end_exposure(false); },
      library);
}

}  // namespace xe::glue
