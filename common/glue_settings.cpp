#include "common/glue_settings.hpp"

#include <algorithm>
#include <cstdlib>

#include "common/unknown_variables.hpp"
#include "common/values.hpp"

namespace xe::glue {

Result<CollectiveSettings> read_collective_settings() {
  CollectiveSettings settings;
  if (const char* text = std::getenv("XE_MPI_GLUE_ALGORITHM"); text != nullptr && *text != 0) {
    // In the order of Algorithm.
    constexpr std::string_view kNames[] = {"auto", "one-step", "two-step", "mpi"};
    const auto* name = std::find(std::begin(kNames), std::end(kNames), normalized(text));
    if (name == std::end(kNames))
      return fail(FI_EINVAL, "XE_MPI_GLUE_ALGORITHM={}: use auto, one-step, two-step or mpi", text);
    settings.algorithm = static_cast<Algorithm>(name - kNames);
  }
  if (const char* text = std::getenv("XE_MPI_GLUE_HOST_ROUTE"); text != nullptr && *text != 0) {
    const auto value = parse_switch(text);
    if (!value) return fail(FI_EINVAL, "XE_MPI_GLUE_HOST_ROUTE={}: use yes or no", text);
    settings.host_route = *value;
  }
  return settings;
}

std::vector<std::string> unknown_glue_variables() {
  return unknown_variables("XE_MPI_GLUE_", {"ALGORITHM", "HOST_ROUTE"});
}

}  // namespace xe::glue
