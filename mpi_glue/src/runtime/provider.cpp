#include "runtime/provider.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "runtime/lifetime.hpp"

namespace xe::glue {
namespace {

// FI_PROVIDER_PATH's folders, then the one that is installed beside the glue.
std::vector<ProviderPlace> candidates() {
  std::vector<ProviderPlace> places;
  const char* setting = std::getenv("FI_PROVIDER_PATH");
  std::string_view path = setting != nullptr ? setting : "";
  // libfabric's mark for a path whose order is one of preference.
  if (path.starts_with('@')) path.remove_prefix(1);
  while (!path.empty()) {
    const std::string_view folder = path.substr(0, path.find(':'));
    if (!folder.empty()) places.push_back({std::string(folder), true});
    path.remove_prefix(std::min(folder.size() + 1, path.size()));
  }
  Dl_info glue{};
  if (dladdr(reinterpret_cast<void*>(&provider_loaded), &glue) != 0) {
    const std::string_view file = glue.dli_fname;
    places.push_back({fmt::format("{}libfabric", file.substr(0, file.rfind('/') + 1)), false});
  }
  return places;
}

struct Provider {
  Provider() {
    for (ProviderPlace& candidate : candidates()) {
      const std::string file = candidate.folder + "/libxe_verbs-fi.so";
      if (access(file.c_str(), F_OK) != 0) continue;
      void* library = dlopen(file.c_str(), RTLD_NOW);
      void* entry = library != nullptr ? dlsym(library, "fi_xe_verbs_get_process_ops") : nullptr;
      if (entry == nullptr) {
        place = fail(FI_ENOENT, "{}", dlerror());
        return;
      }
      const auto* table = reinterpret_cast<decltype(&fi_xe_verbs_get_process_ops)>(entry)();
      if (table->size < sizeof *table || table->glue->size < sizeof *table->glue) {
        place = fail(FI_ENOENT, "{} is older than the glue", file);
        return;
      }
      ops = table;
      place = std::move(candidate);
      return;
    }
  }

  const fi_xe_verbs_process_ops* ops = nullptr;
  Result<ProviderPlace> place =
      fail(FI_ENOENT, "libxe_verbs-fi.so is neither in FI_PROVIDER_PATH nor beside the glue");
};

}  // namespace

bool provider_loaded() { return process_wide<Provider>().ops != nullptr; }

const fi_xe_verbs_process_ops& ops() { return *process_wide<Provider>().ops; }

Result<ProviderPlace> provider_place() { return process_wide<Provider>().place; }

Status checked(int result) {
  if (result >= 0) return {};
  return fail(-result, "{}", ops().last_error());
}

bool look_for_gpus() {
  const bool found = provider_loaded() && ops().device_count() > 0;
  known_gpus = found ? Gpus::some : Gpus::none;
  return found;
}

fi_xe_verbs_pointer classify(const void* address) {
  fi_xe_verbs_pointer pointer{FI_XE_VERBS_HOST, nullptr};
  const int result = gpus_present() ? ops().classify(address, &pointer) : 0;
  if (result == -FI_EFAULT) throw Error{FI_EFAULT, ops().last_error()};
  return result == 0 ? pointer : fi_xe_verbs_pointer{FI_XE_VERBS_HOST, nullptr};
}

}  // namespace xe::glue
