#include "common/mpi_variables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "common/values.hpp"

namespace xe {
namespace {

// The variable may list names with commas, or after a caret those that it leaves out.
bool admits(const Variable& filter, const std::string& name) {
  const std::string list = normalized(filter.value);
  const bool excludes = list.starts_with('^');
  return excludes != ((',' + list.substr(excludes) + ',').find(',' + name + ',') != list.npos);
}

void expect(const std::optional<Variable>& variable, const char* value,
            std::vector<Obstacle>& found) {
  if (!variable || variable->is({value})) return;
  found.push_back({*variable, "", fmt::format("unset it, or set it to {}", value)});
}

std::optional<Variable> find_nolocal() {
  const auto variable = find_cvar("NOLOCAL");
  return variable ? variable : find_cvar("NO_LOCAL");
}

}  // namespace

bool Variable::is(std::initializer_list<const char*> values) const {
  return std::ranges::find(values, normalized(value)) != values.end();
}

std::optional<Variable> find_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) return std::nullopt;
  return Variable{name, value};
}

// The first prefix wins, as in MPICH.
std::optional<Variable> find_cvar(const std::string& name) {
  for (const char* prefix : {"MPIR_CVAR_", "MPICH_", "MPIR_PARAM_"}) {
    if (auto variable = find_variable(prefix + name)) return variable;
  }
  return std::nullopt;
}

std::string Obstacle::text() const {
  return fmt::format("{}={} rules out device buffers{}{}", variable.name, variable.value,
                     cause.empty() ? "" : ": ", cause);
}

std::optional<Obstacle> provider_obstacle() {
  const auto filter = find_variable("FI_PROVIDER");
  if (!filter || filter->value.empty() || admits(*filter, "xe_verbs")) return std::nullopt;
  return Obstacle{*filter, "", "unset it, or let it name xe_verbs, as in FI_PROVIDER=xe_verbs,tcp"};
}

std::vector<Obstacle> network_obstacles(MpiFamily mpi) {
  std::vector<Obstacle> found;
  if (mpi == MpiFamily::mpich) {
    expect(find_cvar("CH4_NETMOD"), "ofi", found);
  } else {
    expect(find_variable("OMPI_MCA_pml"), "cm", found);
    expect(find_variable("OMPI_MCA_mtl"), "ofi", found);
    expect(find_variable("OMPI_MCA_mtl_ofi_provider_include"), "xe_verbs", found);
  }
  return found;
}

std::vector<Obstacle> copying_obstacles(MpiFamily mpi) {
  std::vector<Obstacle> found;
  if (mpi != MpiFamily::mpich) return found;
  if (mpich_keeps_nodes()) {
    found.push_back(
        {*find_nolocal(), "MPICH would copy them with the CPU within a node", "unset it"});
  }
  if (const auto tagged = find_cvar("CH4_OFI_ENABLE_TAGGED"); tagged && tagged->is({"0"})) {
    found.push_back({*tagged, "MPICH would copy them into active messages", "unset it"});
  }
  if (const auto limit = find_cvar("CH4_OFI_EAGER_THRESHOLD"); limit && !limit->is({"-1"})) {
    found.push_back({*limit, "MPICH's own rendezvous may copy them with the CPU", "unset it"});
  }
  return found;
}

bool mpich_keeps_nodes() {
  const auto nolocal = find_nolocal();
  return nolocal && !nolocal->is({"1", "yes", "true", "on"});
}

}  // namespace xe
