#include "memory/storage.hpp"

#include "memory/migration.hpp"
#include "memory/watch.hpp"

namespace xe::sim {

Storage::~Storage() {
  if (!cpu_view) return;
  forget_migration(cpu_view.get());
  forget_mappings(cpu_view.get(), capacity);
}

}  // namespace xe::sim
