// Creates, frees and synchronises windows. The glue implements a window itself wherever its
// communicator has a team, unless the MPI needs no help: Open MPI with no GPU on any rank.
#pragma once

#include "runtime/function_ref.hpp"
#include "window/window.hpp"

namespace xe::glue {

inline constinit std::atomic<int> window_count = 0;
inline bool any_windows() { return window_count.load(std::memory_order_relaxed) != 0; }

// Null for a window that is MPI's own.
std::shared_ptr<Window> window_of(MPI_Win win);

// For device memory in such a window.
[[noreturn]] void refuse_device_window();

struct NewWindow {
  int flavor;
  void* base;  // For a window that is allocated, where its address is to be stored.
  MPI_Aint size;
  MPI_Aint unit;
  MPI_Info info;
  MPI_Comm comm;
  MPI_Win* win;
};

int create_window(const Site& site, const NewWindow& wanted, LibraryStep library);
int free_window(MPI_Win* win);

// Runs `body` on the glue's window. MPI's own call is made for any other, and if `body` returns
// false, which it does for arguments that MPI refuses.
int on_window(const Site& site, MPI_Win win, FunctionRef<bool(Window&)> body, LibraryStep library);

int attach_memory(const Site& site, MPI_Win win, void* base, MPI_Aint size, LibraryStep library);
int detach_memory(const Site& site, MPI_Win win, const void* base, LibraryStep library);
int window_attribute(const Site& site, MPI_Win win, int key, void* value, int* flag,
                     LibraryStep library);

template <class Unit>
int query_shared(const Site& site, MPI_Win win, int rank, MPI_Aint* size, Unit* unit, void* baseptr,
                 LibraryStep library) {
  const auto query = [&](Window& window) {
    if (size == nullptr || unit == nullptr || baseptr == nullptr) return false;
    if (rank == MPI_PROC_NULL) rank = window.first_shared_rank();
    if (!window.has_rank(rank)) return false;
    const auto address = window.shared_address(rank);
    *size = address ? window.part(rank).size : 0;
    *unit = window.part(rank).unit;
    // MPICH gives an empty part no address, even between contiguous ones.
    *static_cast<void**>(baseptr) = kMpich && *size == 0 ? nullptr : address.value_or(nullptr);
    return true;
  };
  return on_window(site, win, query, library);
}

// `rank` may be Window::kAllRanks in these three.
int lock_window(const Site& site, MPI_Win win, int type, int rank, int assertions,
                LibraryStep library);
int unlock_window(const Site& site, MPI_Win win, int rank, LibraryStep library);
int flush_window(const Site& site, MPI_Win win, int rank, LibraryStep library);

int fence_window(const Site& site, MPI_Win win, int assertions, LibraryStep library);
int sync_window(const Site& site, MPI_Win win, LibraryStep library);

enum class EpochKind { access, exposure };
int open_epoch(const Site& site, MPI_Win win, EpochKind kind, MPI_Group group, int assertions,
               LibraryStep library);
int close_epoch(const Site& site, MPI_Win win, EpochKind kind, LibraryStep library);
int test_epoch(const Site& site, MPI_Win win, int* flag, LibraryStep library);

}  // namespace xe::glue
