// Finds the libraries that define a marker, and overwrites their pointers to a function.
#include "util/import_hook.hpp"

#include <dlfcn.h>

#include <memory>

#include "common/loaded_object.hpp"

namespace xe {

bool hook_import(const char* marker, std::string_view name, void* hook) {
  const auto close = [](void* handle) { ::dlclose(handle); };
  bool changed = false;
  for (const LoadedObject& library : LoadedObject::all()) {
    const std::unique_ptr<void, decltype(close)> handle(
        ::dlopen(library.path().c_str(), RTLD_LAZY | RTLD_NOLOAD));
    // dlsym also searches the library's dependencies.
    if (!handle || !library.holds(::dlsym(handle.get(), marker))) continue;
    changed |= library.rebind(
        [&](std::string_view each, void* /*bound*/) { return each == name ? hook : nullptr; });
  }
  return changed;
}

}  // namespace xe
