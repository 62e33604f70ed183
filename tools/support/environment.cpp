#include "support/environment.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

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

void remove_from(const char* name, const std::string& entry) {
  std::string list = ':' + variable(name) + ':';
  const size_t at = list.find(':' + entry + ':');
  if (at == std::string::npos) return;
  list.erase(at, entry.size() + 1);
  set_variable(name, list.size() > 1 ? list.substr(1, list.size() - 2) : "");
}

void stop_preloading(const std::string& library) {
  const bool by_name = library.find(' ') != std::string::npos;
  remove_from("LD_PRELOAD", by_name ? library.substr(library.rfind('/') + 1) : library);
}

std::string variable_or(const char* name, const std::string& otherwise) {
  return variable(name).empty() ? otherwise : variable(name);
}

std::string user_cache() {
  return variable_or("XDG_CACHE_HOME", variable("HOME") + "/.cache") + "/xe_verbs";
}

// The folder of libraries that scripts/setup --tests unpacks.
std::string current_intel_driver() {
  return variable_or("XE_SIM_DRIVER", variable_or("XE_CACHE", user_cache()) + "/intel-driver/lib");
}

constexpr const char* kCppLibrary = "/libstdc++.so.6";

Status use_current_intel_driver() {
  const std::string folder = current_intel_driver();
  if (!exists(folder + "/libze_intel_gpu.so.1")) {
    return fail(FI_ENOENT,
                "Intel's driver is not in {}: run scripts/setup --tests, or set XE_SIM_DRIVER",
                folder);
  }
  if (auto listable = check_listable("LD_LIBRARY_PATH", folder, ":;"); !listable) return listable;
  remove_from("LD_LIBRARY_PATH", folder);
  const std::string others = variable("LD_LIBRARY_PATH");
  set_variable("LD_LIBRARY_PATH", others.empty() ? folder : folder + ':' + others);
  // A program's own run path may lead to a C++ library that is too old for the driver.
  return exists(folder + kCppLibrary) ? preload(folder + kCppLibrary) : Status{};
}

// Intel's driver caches compiled kernels only if the folder exists. Release 22.43 knows the
// variable by the second name.
void cache_intel_kernels() {
  const std::string folder = variable_or("XE_SIM_CACHE", user_cache() + "/kernels") + "/intel";
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  for (const char* name : {"NEO_CACHE_DIR", "l0_cache_dir"}) {
    set_variable(name, variable_or(name, folder));
  }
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

Status use_profiler(const Installation& installation) {
  if (!exists(installation.profiler)) {
    return fail(FI_ENOENT, "a profile needs {}, which is built only with an MPI",
                installation.profiler);
  }
  stop_preloading(installation.glue);
  return preload(installation.profiler);
}

Status use_simulator(const Installation& installation, const std::string& profile) {
  constexpr std::string_view kIntel = "intel-";
  const bool is_intel = profile.starts_with(kIntel);
  // The simulated driver and the fake kernel must be preloaded to see CPU mappings of device
  // memory.
  const std::string& preloaded =
      is_intel ? installation.fake_kernel : installation.simulated_driver;
  const std::string& driver = is_intel ? installation.forwarding_driver : preloaded;
  if (!exists(driver)) return fail(FI_ENOENT, "--sim needs {}, which is not installed", driver);
  if (auto listable = check_listable("ZE_ENABLE_ALT_DRIVERS", driver, ","); !listable) {
    return listable;
  }
  set_variable("ZE_ENABLE_ALT_DRIVERS", driver);
  stop_preloading(is_intel ? installation.simulated_driver : installation.fake_kernel);
  // Flex runs on the driver that the system has installed.
  if (is_intel && profile != "intel-flex") {
    if (auto found = use_current_intel_driver(); !found) return found;
  } else {
    remove_from("LD_LIBRARY_PATH", current_intel_driver());
    stop_preloading(current_intel_driver() + kCppLibrary);
  }
  ::unsetenv(is_intel ? "XE_SIM_PROFILE" : "XE_SIM_INTEL");
  if (is_intel) {
    set_variable("XE_SIM_INTEL", profile.substr(kIntel.size()));
    cache_intel_kernels();
  } else {
    set_variable("XE_SIM_PROFILE", profile);
  }
  return preload(preloaded);
}

}  // namespace xe::tools
