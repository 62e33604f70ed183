#include "memory/sharing.hpp"

#include <fcntl.h>

#include <cstring>
#include <tuple>

#include "memory/compression.hpp"
#include "memory/files.hpp"
#include "memory/watch.hpp"

namespace xe::sim {
namespace {

constexpr uint8_t kDeviceMemory = 0, kHostMemory = 1, kMappedDeviceMemory = 3;

// Both layouts are Intel's. They agree on the first 16 bytes.
struct [[gnu::packed]] LegacyHandle {
  uint64_t fd;
  uint64_t pool_offset;
  uint8_t memory_type;
};

struct [[gnu::packed]] OpaqueHandle {
  int32_t fd;
  uint32_t unused;
  uint64_t pool_offset;
  uint32_t pid;
  uint8_t handle_type;
  uint8_t memory_type;
  int32_t original_fd;
  uint8_t reserved[36];
  bool compressed;
};

template <class Layout>
Layout decode(const ze_ipc_mem_handle_t& handle) {
  Layout fields{};
  std::memcpy(&fields, handle.data, sizeof fields);
  return fields;
}

template <class Layout>
ze_ipc_mem_handle_t encode(const Layout& fields) {
  ze_ipc_mem_handle_t handle{};
  std::memcpy(handle.data, &fields, sizeof fields);
  return handle;
}

// Compressed storage shows a NIC or a CPU bytes that are not its contents, and ignores their
// writes. CUDA's descriptors have no size and cannot be mapped, so theirs is opened write-only.
Piece create_facade(const Storage& storage, size_t piece) {
  const Piece& real = storage.pieces[piece];
  const Label label{true, storage.card, getpid(), real.fd.get()};
  Piece facade{create_file(label.text(), real.size), real.size};
  if (!backing().pieces_are_files()) {
    const auto path = "/proc/self/fd/" + std::to_string(facade.fd.get());
    facade.fd = UniqueFd(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    return facade;
  }
  scramble(storage.bytes.get() + piece * real.size, facade);
  return facade;
}

int outward_fd(Storage& storage, size_t piece) {
  if (!storage.on_device() || (!storage.compressed && backing().pieces_are_files())) {
    return storage.pieces[piece].fd.get();
  }
  while (storage.facades.size() <= piece) {
    storage.facades.push_back(create_facade(storage, storage.facades.size()));
  }
  return storage.facades[piece].fd.get();
}

// An importer that does not know of the compression gets the facade's bytes.
uint64_t import_files(Driver& driver, Device* device, std::span<const int> fds, bool compressed) {
  auto storage = std::make_shared<Storage>();
  Label label;
  for (const int fd : fds) {
    const auto found = label_of(fd);
    require(found.has_value());
    label = *found;
    const bool behind = label.pid != 0 && (compressed || !backing().pieces_are_files());
    Piece piece{behind ? fetch(label.pid, label.fd) : duplicate(fd), size_of_file(fd)};
    require(static_cast<bool>(piece.fd));
    storage->capacity += piece.size;
    storage->pieces.push_back(std::move(piece));
  }
  storage->driver = &driver;
  storage->card = label.card;
  storage->imported = true;
  storage->compressed = compressed;
  storage->live[0] = storage->size = storage->capacity;
  if (label.on_device) {
    require(device && (settings().peer != Peer::none || device->card == label.card));
    storage->type = ZE_MEMORY_TYPE_DEVICE;
    storage->device = device;
    storage->bytes = backing().map(storage->pieces);
  } else {
    storage->type = ZE_MEMORY_TYPE_HOST;
    storage->bytes = backing().pin(map_files(storage->pieces), storage->capacity);
    storage->base = address_of(storage->bytes.get());
  }
  admit(storage);
  ++counts().imports;
  ++counts().live_imports;
  return storage->base;
}

// What an opaque handle led to the first time. It is never checked again, so an exporter that
// reuses the descriptor's number hands out its old storage.
struct OpaqueCache {
  using Key = std::tuple<uint32_t, int32_t, uint64_t, uint8_t>;
  std::map<Key, UniqueFd> fds;

  int open(const OpaqueHandle& handle) {
    UniqueFd& fd = fds[Key(+handle.pid, +handle.fd, +handle.pool_offset, +handle.memory_type)];
    if (!fd) fd = fetch(handle.pid, handle.fd);
    return fd.get();
  }
};

// `counted_at` is the address under which the driver counts a reference, if it counts one.
int export_piece(Storage& storage, size_t piece, std::optional<uint64_t> counted_at) {
  require(piece < storage.pieces.size(), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
  if (counted_at) decompress_if_able(storage);
  const int source = outward_fd(storage, piece);
  const int fd = settings().caller_owns_exports ? duplicate(source).release()
                                                : storage.exports[piece].open(source);
  if (!settings().caller_owns_exports && counted_at && storage.driver->counts_exports()) {
    storage.exports[piece].add_reference(*counted_at);
  }
  ++counts().exports;
  return fd;
}

}  // namespace

// Intel's driver asks itself for the IPC handle of the storage's first byte. In a pool that byte
// may be free, and the driver then falls back on a way that neither counts nor decompresses.
int export_by_query(Storage& storage) {
  require(storage.type != ZE_MEMORY_TYPE_SHARED, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
  const bool counted = !storage.is_pool() || storage.live.contains(0);
  return export_piece(storage.owner(), 0, counted ? std::optional(storage.base) : std::nullopt);
}

ze_ipc_mem_handle_t make_ipc_handle(Storage& storage, uint64_t address, size_t piece) {
  require(!storage.is_pool() || allocation_at(storage, address).size != 0);
  if (storage.type == ZE_MEMORY_TYPE_SHARED && storage.pieces.empty()) {
    // This stands for the device's copy, which need not be the current one.
    const Label label{true, storage.device ? storage.device->card : 0};
    storage.pieces.push_back({create_file(label.text(), storage.capacity), storage.capacity});
  }
  const int fd = export_piece(storage.owner(), piece, storage.is_pool() ? storage.base : address);
  uint64_t offset = storage.is_pool() ? address - storage.base : 0;
  uint8_t memory_type = storage.type == ZE_MEMORY_TYPE_HOST ? kHostMemory : kDeviceMemory;
  if (storage.physical_offset != 0 && storage.driver->handles_have_physical_offset()) {
    offset = storage.physical_offset;
    memory_type = kMappedDeviceMemory;
  }
  if (!storage.driver->opaque_handles()) {
    return encode(LegacyHandle{static_cast<uint64_t>(fd), offset, memory_type});
  }
  const uint32_t pid = getpid();
  return encode(OpaqueHandle{fd, 0, offset, pid, 0, memory_type, fd, {}, storage.compressed});
}

void put_ipc_handle(const ze_ipc_mem_handle_t& handle) {
  const int fd = decode<OpaqueHandle>(handle).fd;
  if (is_abandoned_export(fd)) reject("an IPC handle is put after its memory has gone");
  for_each_owner([fd](Storage& storage) {
    for (auto& [piece, exported] : storage.exports) {
      if (exported.fd() == fd) exported.drop_reference();
    }
  });
}

uint64_t open_ipc_handles(Device& device, std::span<const ze_ipc_mem_handle_t> handles) {
  require(!handles.empty());
  Driver& driver = *device.driver;
  std::vector<int> fds;
  for (const auto& handle : handles) {
    const auto fields = decode<OpaqueHandle>(handle);
    const bool replaced = driver.honours_replaced_fd() && fields.fd != fields.original_fd;
    fds.push_back(driver.opaque_handles() && !replaced ? the<OpaqueCache>().open(fields)
                                                       : fields.fd);
  }
  const auto first = decode<OpaqueHandle>(handles.front());
  return import_files(driver, &device, fds, driver.opaque_handles() && first.compressed) +
         first.pool_offset;
}

uint64_t import_dmabuf(Driver& driver, Device* device, int fd) {
  const uint64_t base = import_files(driver, device, {&fd, 1}, false);
  if (driver.import_consumes_fd()) close(fd);
  return base;
}

void import_host_pointer(Driver& driver, void* pointer, size_t size) {
  require(pointer && size != 0 && !storage_at(nullptr, address_of(pointer)));
  auto storage = std::make_shared<Storage>();
  storage->driver = &driver;
  storage->imported = true;
  storage->base = address_of(pointer);
  storage->live[0] = storage->size = storage->capacity = size;
  storage->bytes = backing().pin({static_cast<std::byte*>(pointer), [](std::byte*) {}}, size);
  admit(storage);
  ++counts().live_imports;
}

std::byte* map_to_host(Storage& storage) {
  if (!storage.on_device()) return static_cast<std::byte*>(pointer_to(storage.base));
  if (storage.compressed || settings().refuse_mappings || !backing().pieces_are_files()) {
    return nullptr;
  }
  if (!storage.cpu_view) {
    storage.cpu_view = map_files(storage.pieces);
    watch_mapping(storage.cpu_view.get(), storage.capacity);
  }
  return storage.cpu_view.get();
}

void note_visit(Storage& storage, unsigned card) {
  if (!storage.visiting_cards.insert(card).second) return;
  for (auto& [piece, exported] : storage.exports) exported.close();
}

}  // namespace xe::sim
