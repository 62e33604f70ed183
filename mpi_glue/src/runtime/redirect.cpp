#include "runtime/redirect.hpp"

#include <map>

namespace xe::glue {

void redirect(const std::vector<LoadedObject>& objects, const std::vector<Redirection>& changes) {
  // The address tells a name's versions and definitions apart, and the name an address's aliases.
  std::map<std::pair<void*, std::string_view>, void*> targets;
  for (const auto& [owner, symbol, target] : changes) {
    void* const former = owner->address_of(*symbol);
    if (owner->redefine(*symbol, target)) targets[{former, owner->name_of(*symbol)}] = target;
  }
  if (targets.empty()) return;
  for (const LoadedObject& object : objects) {
    object.rebind([&](std::string_view name, void* bound) {
      const auto found = targets.find({bound, name});
      return found != targets.end() ? found->second : nullptr;
    });
  }
}

}  // namespace xe::glue
