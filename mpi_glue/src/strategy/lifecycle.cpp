#include "strategy/lifecycle.hpp"

#include "data/scratch.hpp"
#include "engine/team.hpp"
#include "request/tracker.hpp"
#include "runtime/half_types.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/other_providers.hpp"
#include "runtime/provider.hpp"
#include "runtime/settings.hpp"
#include "strategy/streams.hpp"
#include "window/server.hpp"

namespace xe::glue {
namespace {

// MPI_Init and every session count.
constinit std::atomic<int> open_count = 0;

// Threads may start and end sessions at once. A finalize callback may do so too.
struct Lifecycle {
  std::recursive_mutex mutex;
};
auto lock_lifecycle() { return std::unique_lock(process_wide<Lifecycle>().mutex); }

// The last use that the glue makes of MPI.
void release_if_last() noexcept {
  if (open_count != 1) return;
  static_cast<void>(attempt([] {
    close_streams();
    drain_detached([](const Operation&) { return true; }, Unmatched::cancel);
    flush_engine();
    free_half_types();
  }));
}

// MPI_Finalize deletes attributes in reverse order, so this one's turn comes after the
// application's callbacks, which may still communicate.
struct AtFinalize {
  AtFinalize() = default;
  AtFinalize(const AtFinalize&) = delete;
  AtFinalize& operator=(const AtFinalize&) = delete;
  ~AtFinalize() { release_if_last(); }
};

// Makes a call in which MPI may open its endpoints. With sessions, that is not always the first.
int open_endpoints(LibraryStep library) {
  if (!provider_loaded()) return library();
  glue_ops().set_opening_for_mpi(true);
  // Open MPI has a variable of its own for the provider.
  set_choosing_for_mpi(kMpich);
  const int code = library();
  set_choosing_for_mpi(false);
  glue_ops().set_opening_for_mpi(false);
  return code;
}

int close_mpi(LibraryStep library) {
  const auto lock = lock_lifecycle();
  const int code = library();
  if (code != MPI_SUCCESS || --open_count != 0) return code;
  const Status closed = attempt([] {
    close_engine();
    forget_server();
    forget_world_team();
    free_idle_scratch();
  });
  next_generation();
  return closed ? MPI_SUCCESS : MPI_ERR_INTERN;
}

[[gnu::constructor]] void on_load() {
  settle_link_order();
  watch_provider_choice();
}

}  // namespace

int initialize_session(LibraryStep library) {
  const auto lock = lock_lifecycle();
  if (!attempt(prepare_settings)) return MPI_ERR_NO_MEM;
  const int code = open_endpoints(library);
  if (code == MPI_SUCCESS) ++open_count;
  // Open MPI has only now loaded libfabric.
  if (!kMpich) watch_provider_choice();
  return code;
}

int initialize_world(const Site& site, LibraryStep library) {
  if (const int code = initialize_session(library); code != MPI_SUCCESS) return code;
  return guarded(site, [] {
    // After those of MPI_COMM_SELF, MPICH runs the callbacks of MPI_COMM_WORLD. Open MPI does too,
    // but by then it can no longer communicate.
    CommAttribute<AtFinalize>::attach(kMpich ? MPI_COMM_WORLD : MPI_COMM_SELF,
                                      std::make_shared<AtFinalize>());
    MPI_Comm parent = MPI_COMM_NULL;
    require(PMPI_Comm_get_parent(&parent));
    for (MPI_Comm comm : {parent, MPI_COMM_WORLD, MPI_COMM_SELF}) {
      if (comm != MPI_COMM_NULL) create_team(comm);
    }
    return MPI_SUCCESS;
  });
}

int finalize_world(LibraryStep library) { return close_mpi(library); }

int finalize_session(LibraryStep library) {
  const auto lock = lock_lifecycle();
  release_if_last();
  return close_mpi(library);
}

// MPICH tells the communicator's other ranks, of which some may have ended. That is no failure.
int abort_ranks(LibraryStep library) {
  if (provider_loaded()) glue_ops().go_quiet();
  return library();
}

int create_comm(const Site& site, const MPI_Comm* made, LibraryStep library) {
  if (const int code = open_endpoints(library); code != MPI_SUCCESS) return code;
  return then_poll_detached(guarded(site, [&] {
    if (*made != MPI_COMM_NULL) create_team(*made);
    return MPI_SUCCESS;
  }));
}

}  // namespace xe::glue
