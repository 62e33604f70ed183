#include "gpu/dmabuf_import.hpp"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>

#include "gpu/driver.hpp"

namespace xe::gpu {
namespace {

struct Import {
  std::unique_ptr<OwnedAllocation> allocation;
  const Device* importer = nullptr;
  bool serves_card = false;  // The driver is too old for another tile to import the buffer too.
  size_t references = 0;     // It is zero while the import is being freed.

  bool serves(const Device& device) const {
    return importer == &device ||
           (serves_card && importer->info().pci_address == device.info().pci_address);
  }
};

struct Imports {
  using ByFile = std::multimap<FileId, Import>;
  std::mutex mutex;
  std::condition_variable freed;
  ByFile by_file;
};

Imports& imports() {
  static Imports& instance = *new Imports;
  return instance;
}

Result<Imports::ByFile::iterator> add_reference(Device& device, int dmabuf, const FileId& file) {
  std::unique_lock lock(imports().mutex);
  // A new import must not meet an old one of the same buffer on its way out.
  imports().freed.wait(lock, [&] {
    const auto [first, end] = imports().by_file.equal_range(file);
    return std::none_of(first, end, [](const auto& entry) { return entry.second.references == 0; });
  });
  for (auto [known, end] = imports().by_file.equal_range(file); known != end; ++known) {
    if (!known->second.serves(device)) continue;
    ++known->second.references;
    return known;
  }
  auto allocation = OwnedAllocation::import(device, dmabuf);
  if (!allocation) return fail(allocation);
  const auto answer = device.driver().query((*allocation)->address());
  if (!answer) return fail(answer);
  return imports().by_file.emplace(
      file, Import{std::move(*allocation), &device, answer->id == Driver::kAnyImport, 1});
}

}  // namespace

Result<std::shared_ptr<OwnedAllocation>> import_dmabuf(Device& device, int dmabuf) {
  const auto file = file_id(dmabuf);
  if (!file) return fail_call("identifying a dma-buf");
  const auto entry = add_reference(device, dmabuf, *file);
  if (!entry) return fail(entry);
  const auto release = [entry = *entry](OwnedAllocation*) {
    std::unique_lock lock(imports().mutex);
    if (--entry->second.references != 0) return;
    lock.unlock();  // The free may wait for a kernel.
    entry->second.allocation.reset();
    lock.lock();
    imports().by_file.erase(entry);
    imports().freed.notify_all();
  };
  return std::shared_ptr<OwnedAllocation>((*entry)->second.allocation.get(), release);
}

}  // namespace xe::gpu
