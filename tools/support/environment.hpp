// Sets the environment variables that make a program use xe_verbs, keeping what the user has set.
#pragma once

#include <string>

#include "common/error.hpp"
#include "support/installation.hpp"

namespace xe::tools {

// Returns the value of an environment variable, or an empty string if it is unset.
std::string variable(const char* name);
void set_variable(const char* name, const std::string& value);

Status use_provider(const Installation& installation);
// Preloads the MPI glue. It does nothing in an installation that was built without an MPI.
Status use_glue(const Installation& installation);
// Preloads the MPI profiler. Call use_glue afterwards, since the profiler must come first.
Status use_profiler(const Installation& installation);
// Replaces the GPUs with a stand-in. `profile` is a profile of the simulated driver, or "intel-"
// followed by a profile of the fake kernel. It overrides the choice of an enclosing xe-run.
Status use_simulator(const Installation& installation, const std::string& profile);

}  // namespace xe::tools
