// Sets the variables that make a program use xe_verbs. What the user has set stays.
#pragma once

#include <string>

#include "common/error.hpp"
#include "support/installation.hpp"

namespace xe::tools {

// Empty if unset.
std::string variable(const char* name);
void set_variable(const char* name, const std::string& value);

Status use_provider(const Installation& installation);
// Does nothing in an installation built without an MPI.
Status use_glue(const Installation& installation);
// A profile of the simulated driver's, or "intel-" and one of the fake kernel's. It replaces the
// profile of an enclosing xe-run.
Status use_simulator(const Installation& installation, const std::string& profile);

}  // namespace xe::tools
