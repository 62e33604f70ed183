#include "runtime/settings.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "common/glue_settings.hpp"
#include "common/launcher.hpp"
#include "common/mpi_variables.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

constexpr const char* kProvider = "xe_verbs";
constexpr MpiFamily kFamily = kMpich ? MpiFamily::mpich : MpiFamily::open_mpi;

Failure ruled_out(const Obstacle& obstacle) {
  return fail(FI_EOPNOTSUPP, "{}{}", obstacle.text(),
              obstacle.cause.empty() ? ": " + obstacle.fix : "");
}

Status none_of(const std::vector<Obstacle>& obstacles) {
  return obstacles.empty() ? Status() : ruled_out(obstacles.front());
}

constinit std::atomic<bool> nolocal = false;
constinit std::atomic<bool> alias_check = false;

#ifdef MPICH

// Such as "ch4:ucx ofi".
std::string mpich_device() {
  std::string version(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  PMPI_Get_library_version(version.data(), &length);
  const size_t label = version.find("Device:");
  if (label == std::string::npos) return "ch4:ofi";
  const size_t start = version.find_first_not_of(" \t", version.find(':', label) + 1);
  return version.substr(start, version.find('\n', start) - start);
}

// A handle's lookup covers the library's dependencies and nothing else.
bool built_with_level_zero() {
  Dl_info mpi{};
  if (dladdr(library_symbol("PMPI_Init"), &mpi) == 0) return false;
  void* library = dlopen(mpi.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  const bool found = dlsym(library, "zeInit") != nullptr;
  dlclose(library);
  return found;
}

Status check_mpi() {
  if (const std::string device = mpich_device(); device.find("ofi") == std::string::npos) {
    return fail(
        FI_EOPNOTSUPP,
        "this MPICH is built as {}, which cannot use libfabric: device buffers need ch4:ofi",
        device);
  }
  return {};
}

void configure_mpi() {
  if (!find_cvar("CH4_NETMOD")) setenv("MPIR_CVAR_CH4_NETMOD", "ofi", 0);
  if (!find_cvar("CH4_OFI_ENABLE_HMEM") && built_with_level_zero()) {
    setenv("MPIR_CVAR_CH4_OFI_ENABLE_HMEM", "1", 0);
  }
  const auto aliases = find_cvar("COLL_ALIAS_CHECK");
  alias_check = !aliases || !aliases->is({"0"});
  if (mpich_keeps_nodes()) return;
  setenv("MPIR_CVAR_NOLOCAL", "1", 0);
  nolocal = true;
  // A composition splits a collective by node, and MPICH now sees none. It also crashes if one is
  // forced on an intercommunicator, where the glue makes collective calls of its own.
  for (const char* collective :
       {"ALLGATHER", "ALLREDUCE", "ALLTOALL", "BARRIER", "BCAST", "REDUCE"}) {
    if (const auto forced = find_cvar(fmt::format("{}_COMPOSITION", collective))) {
      unsetenv(forced->name.c_str());
    }
  }
}

#else

Status check_mpi() { return {}; }

void configure_mpi() {
  setenv("OMPI_MCA_mtl", "ofi", 0);
  setenv("OMPI_MCA_mtl_ofi_provider_include", kProvider, 0);
  setenv("OMPI_MCA_pml", "cm", 0);
}

#endif

// Nothing is changed for a job that will not use the provider.
Status configure() {
  if (speaks_for_node()) {
    for (const std::string& warning : unknown_glue_variables()) {
      fmt::print(stderr, "xe_mpi_glue: {}\n", warning);
    }
  }
  const auto place = provider_place();
  if (!place) {
    // Without the provider no pointer can be classified, so no later call could say this.
    fmt::print(stderr, "xe_mpi_glue: device buffers will not work: {}\n", place.error().cause);
    return fail(place);
  }
  if (auto usable = check_mpi(); !usable) return usable;
  if (auto usable = none_of(network_obstacles(kFamily)); !usable) return usable;
  if (const auto path = find_variable("FI_PROVIDER_PATH"); path && !place->on_path) {
    return ruled_out({*path, "", fmt::format("add {} to it", place->folder)});
  }
  if (const auto obstacle = provider_obstacle()) return ruled_out(*obstacle);
  const auto filter = find_variable("FI_PROVIDER");
  if (!filter || filter->value.empty()) setenv("FI_PROVIDER", kProvider, 1);
  setenv("FI_PROVIDER_PATH", place->folder.c_str(), 0);
  configure_mpi();
  return none_of(copying_obstacles(kFamily));
}

struct Verdict {
  Status status = configure();
};

}  // namespace

void prepare_settings() { process_wide<Verdict>(); }

bool nodes_hidden() { return nolocal; }

bool aliasing_is_checked() { return alias_check; }

Status direct_path() {
  if (direct_path_confirmed()) return {};
  if (const Status& verdict = process_wide<Verdict>().status; !verdict) return verdict;
  if (ops().endpoint_count() == 0) {
    return fail(FI_EOPNOTSUPP,
                "MPI did not choose the xe_verbs provider, which device buffers need; "
                "FI_LOG_LEVEL=info shows why");
  }
  path_confirmed = true;
  return {};
}

bool devices_supported() {
  int initialized = 0;
  PMPI_Initialized(&initialized);
  if (!process_wide<Verdict>().status || !gpus_present()) return false;
  return initialized == 0 || direct_path();
}

}  // namespace xe::glue
