#include "runtime/library.hpp"

#include <dlfcn.h>

#include <map>

#include "runtime/lifetime.hpp"

namespace xe::glue {
namespace {

struct Kept {
  std::mutex mutex;
  std::map<std::string_view, void*> addresses;
};

}  // namespace

void keep_library_symbol(std::string_view name, void* address) {
  auto& kept = process_wide<Kept>();
  const std::lock_guard lock(kept.mutex);
  kept.addresses.emplace(name, address);
}

void* library_symbol(const char* name) {
  {
    auto& kept = process_wide<Kept>();
    const std::lock_guard lock(kept.mutex);
    if (const auto found = kept.addresses.find(name); found != kept.addresses.end())
      return found->second;
  }
  // RTLD_NEXT goes by the return address, so this must not become a tail call.
  void* volatile symbol = dlsym(RTLD_NEXT, name);
  return symbol;
}

}  // namespace xe::glue
