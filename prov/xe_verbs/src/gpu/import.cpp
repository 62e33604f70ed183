#include "gpu/import.hpp"

#include <map>
#include <mutex>

#include "gpu/driver.hpp"

namespace xe::gpu {
namespace {

struct Import {
  std::unique_ptr<Allocation> allocation;
  bool serves_card = false;  // The driver is too old for another tile to import the buffer too.
  size_t references = 0;

  bool serves(const Device& device) const {
    const Device& importer = allocation->device();
    return &importer == &device ||
           (serves_card && importer.info().pci_address == device.info().pci_address);
  }
};

// Imports are made and freed under the mutex, so a new one never meets an old one on its way out.
struct Imports {
  using ByFile = std::multimap<FileId, Import>;
  std::mutex mutex;
  ByFile by_file;
};

Imports& imports() {
  static Imports& instance = *new Imports;
  return instance;
}

Result<Imports::ByFile::iterator> add_reference(Device& device, int dmabuf, const FileId& file) {
  const std::lock_guard lock(imports().mutex);
  for (auto [known, end] = imports().by_file.equal_range(file); known != end; ++known) {
    if (!known->second.serves(device)) continue;
    ++known->second.references;
    return known;
  }
  auto allocation = Allocation::import(device, dmabuf);
  if (!allocation) return fail(allocation);
  const auto answer = device.driver().query((*allocation)->address());
  if (!answer) return fail(answer);
  return imports().by_file.emplace(
      file, Import{std::move(*allocation), answer->id == Driver::kAnyImport, 1});
}

}  // namespace

Result<std::shared_ptr<Allocation>> import_dmabuf(Device& device, int dmabuf) {
  const auto file = file_id(dmabuf);
  if (!file) return fail_call("identifying a dma-buf");
  const auto entry = add_reference(device, dmabuf, *file);
  if (!entry) return fail(entry);
  const auto release = [entry = *entry](Allocation*) {
    const std::lock_guard lock(imports().mutex);
    if (--entry->second.references == 0) imports().by_file.erase(entry);
  };
  return std::shared_ptr<Allocation>((*entry)->second.allocation.get(), release);
}

}  // namespace xe::gpu
