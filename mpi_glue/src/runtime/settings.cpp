#include "runtime/settings.hpp"

#include <dlfcn.h>
#include <strings.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "runtime/lifetime.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {
namespace {

constexpr const char* kProvider = "xe_verbs";

struct Setting {
  std::string name;
  std::string value;

  bool is(std::initializer_list<const char*> values) const {
    return std::any_of(values.begin(), values.end(),
                       [&](const char* one) { return strcasecmp(value.c_str(), one) == 0; });
  }
  bool is_on() const { return is({"1", "yes", "true", "on"}); }
};

std::optional<Setting> user_setting(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) return std::nullopt;
  return Setting{name, value};
}

Failure ruled_out(const Setting& setting, std::string_view advice) {
  return fail(FI_EOPNOTSUPP, "{}={} rules out device buffers: {}", setting.name, setting.value,
              advice);
}

// Sets a variable that the user has not, and checks one that the user has.
Status need(const char* name, const char* value) {
  const auto setting = user_setting(name);
  if (!setting) setenv(name, value, 0);
  if (!setting || setting->is({value})) return {};
  return ruled_out(*setting, fmt::format("unset it, or set it to {}", value));
}

constinit std::atomic<bool> nolocal = false;
constinit std::atomic<bool> alias_check = false;

#ifdef MPICH

// MPICH reads each variable under three prefixes. The first here wins.
std::optional<Setting> cvar(const char* name) {
  for (const char* prefix : {"MPIR_CVAR_", "MPICH_", "MPIR_PARAM_"}) {
    if (auto setting = user_setting(std::string(prefix) + name)) return setting;
  }
  return std::nullopt;
}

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
  if (const auto netmod = cvar("CH4_NETMOD"); netmod && !netmod->is({"ofi"})) {
    return ruled_out(*netmod, "unset it, or set it to ofi");
  }
  return {};
}

Status configure_mpi() {
  if (!cvar("CH4_NETMOD")) setenv("MPIR_CVAR_CH4_NETMOD", "ofi", 0);
  if (!cvar("CH4_OFI_ENABLE_HMEM") && built_with_level_zero()) {
    setenv("MPIR_CVAR_CH4_OFI_ENABLE_HMEM", "1", 0);
  }
  const auto aliases = cvar("COLL_ALIAS_CHECK");
  alias_check = !aliases || !aliases->is({"0"});
  auto local = cvar("NOLOCAL");
  if (!local) local = cvar("NO_LOCAL");
  if (!local) setenv("MPIR_CVAR_NOLOCAL", "1", 0);
  nolocal = !local || local->is_on();
  if (!nolocal) return ruled_out(*local, "MPICH would copy them with the CPU within a node");
  // A composition splits a collective by node, and MPICH now sees none. It also crashes if one is
  // forced on an intercommunicator, where the glue makes collective calls of its own.
  for (const char* collective :
       {"ALLGATHER", "ALLREDUCE", "ALLTOALL", "BARRIER", "BCAST", "REDUCE"}) {
    if (const auto forced = cvar(fmt::format("{}_COMPOSITION", collective).c_str())) {
      unsetenv(forced->name.c_str());
    }
  }

  if (const auto native = cvar("CH4_OFI_ENABLE_TAGGED"); native && native->is({"0"})) {
    return ruled_out(*native, "MPICH would copy them into active messages");
  }
  if (const auto threshold = cvar("CH4_OFI_EAGER_THRESHOLD"); threshold && !threshold->is({"-1"})) {
    return ruled_out(*threshold, "MPICH's own rendezvous may copy them with the CPU");
  }
  return {};
}

#else

Status check_mpi() {
  const auto pml = user_setting("OMPI_MCA_pml");
  if (pml && !pml->is({"cm"})) return ruled_out(*pml, "unset it, or set it to cm");
  return {};
}

Status configure_mpi() {
  return need("OMPI_MCA_mtl", "ofi")
      .and_then([] { return need("OMPI_MCA_mtl_ofi_provider_include", kProvider); })
      .and_then([] { return need("OMPI_MCA_pml", "cm"); });
}

#endif

// Nothing is changed for a job that will not use the provider.
Status configure() {
  const auto place = provider_place();
  if (!place) {
    // Without the provider no pointer can be classified, so no later call could say this.
    fmt::print(stderr, "xe_mpi_glue: device buffers will not work: {}\n", place.error().cause);
    return fail(place);
  }
  if (auto usable = check_mpi(); !usable) return usable;
  if (const auto path = user_setting("FI_PROVIDER_PATH"); path && !place->on_path) {
    return ruled_out(*path, fmt::format("add {} to it", place->folder));
  }
  if (auto chosen = need("FI_PROVIDER", kProvider); !chosen) return chosen;
  setenv("FI_PROVIDER_PATH", place->folder.c_str(), 0);
  return configure_mpi();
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
