#include "support/environment.hpp"

#include <unistd.h>

#include <cstdlib>

namespace xe::tools {
namespace {

bool exists(const std::string& path) { return ::access(path.c_str(), R_OK) == 0; }

Status check_listable(const char* name, const std::string& path, const char* separators) {
  const size_t at = path.find_first_of(separators);
  if (at == std::string::npos) return {};
  return fail(FI_EINVAL, "{} cannot hold a path with '{}' in it: move {}", name, path[at], path);
}

// The user's entries stay in front: a sanitizer or a profiling layer has to come first.
Status append_to(const char* name, const std::string& entry) {
  if (auto listable = check_listable(name, entry, ":"); !listable) return listable;
  const std::string list = variable(name);
  if ((':' + list + ':').find(':' + entry + ':') != std::string::npos) return {};
  set_variable(name, list.empty() ? entry : list + ':' + entry);
  return {};
}

Status preload(const std::string& library) {
  if (library.find(' ') == std::string::npos) return append_to("LD_PRELOAD", library);
  // LD_PRELOAD splits at spaces and has no quoting; the search path does not split there.
  const size_t slash = library.rfind('/');
  return append_to("LD_LIBRARY_PATH", library.substr(0, slash)).and_then([&] {
    return append_to("LD_PRELOAD", library.substr(slash + 1));
  });
}

}  // namespace

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void set_variable(const char* name, const std::string& value) { ::setenv(name, value.c_str(), 1); }

Status use_provider(const Installation& installation) {
  if (variable("FI_PROVIDER").empty()) set_variable("FI_PROVIDER", "xe_verbs");
  if (variable("FI_PROVIDER") == "xe_verbs" && variable("FI_PROVIDER_PATH").empty() &&
      !exists(installation.provider)) {
    return fail(FI_ENOENT, "{} is not installed", installation.provider);
  }
  return append_to("FI_PROVIDER_PATH", installation.provider_directory);
}

Status use_glue(const Installation& installation) {
  return exists(installation.glue) ? preload(installation.glue) : Status{};
}

Status use_simulator(const Installation& installation, const std::string& profile) {
  const std::string& driver = installation.simulated_driver;
  if (!exists(driver)) return fail(FI_ENOENT, "--sim needs {}, which is not installed", driver);
  if (auto listable = check_listable("ZE_ENABLE_ALT_DRIVERS", driver, ","); !listable) {
    return listable;
  }
  set_variable("ZE_ENABLE_ALT_DRIVERS", driver);
  set_variable("XE_SIM_PROFILE", profile);
  return preload(driver);  // So that it sees CPU mappings of its memory.
}

}  // namespace xe::tools
