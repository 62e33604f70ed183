#include "core/sycl.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <memory>

#include "core/settings.hpp"

namespace xe::sim {
namespace {

constexpr const char* kLoader = "libze_loader.so.1";

struct Close {
  void operator()(void* library) const { dlclose(library); }
};
using Library = std::unique_ptr<void, Close>;

// The folder of the first loaded library whose name starts with `prefix`, which starts with a
// slash.
std::string folder_of(std::string_view prefix) {
  struct Search {
    std::string_view prefix;
    std::string_view folder;
  } search{prefix, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* context) {
        auto& wanted = *static_cast<Search*>(context);
        const std::string_view path = library->dlpi_name;
        const size_t slash = path.rfind('/');
        if (slash == path.npos || !path.substr(slash).starts_with(wanted.prefix)) return 0;
        wanted.folder = path.substr(0, slash);
        return 1;
      },
      &search);
  return std::string(search.folder);
}

bool is_recent(const Library& loader) {
  return loader && dlsym(loader.get(), "zeDeviceGetRootDevice") != nullptr;
}

// This is where scripts/setup --sycl puts one.
std::string fetched_loader_folder() {
  const std::string cache(environment("XE_CACHE"));
  return (cache.empty() ? user_cache() : cache) + "/ze-loader/lib";
}

[[gnu::constructor]] void open_recent_loader() {
  const std::string sycl = sycl_folder();
  if (sycl.empty() || Library(dlopen(kLoader, RTLD_LAZY | RTLD_NOLOAD))) return;
  for (const std::string& folder : {std::string(), sycl + '/', fetched_loader_folder() + '/'}) {
    const std::string path = folder + kLoader;
    if (!is_recent(Library(dlopen(path.c_str(), RTLD_LAZY)))) continue;
    dlopen(path.c_str(), RTLD_LAZY | RTLD_NODELETE);
    return;
  }
}

}  // namespace

std::string sycl_folder() { return folder_of("/libsycl"); }

bool loader_suits_sycl() {
  if (folder_of("/libur_adapter_level_zero").empty()) return true;
  if (is_recent(Library(dlopen(kLoader, RTLD_LAZY | RTLD_NOLOAD)))) return true;
  std::fprintf(stderr,
               "xe_sim: the Level Zero loader in %s is too old for SYCL. Install conda-forge's "
               "level-zero beside DPC++, or run scripts/setup --sycl. If the program links the "
               "loader or opens SYCL late, put the new one's folder in LD_LIBRARY_PATH too.\n",
               folder_of("/libze_loader").c_str());
  return false;
}

}  // namespace xe::sim
