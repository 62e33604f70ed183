// Allocation, queries, export and import.
#include "api/entry.hpp"
#include "memory/sharing.hpp"
#include "run/engine.hpp"

namespace xe::sim {
namespace {

// Values and structures that are newer than the headers.
constexpr auto kAddressNotFound = static_cast<ze_result_t>(0x78000021);
constexpr auto kIncompatibleResource = static_cast<ze_result_t>(0x7fff0003);
constexpr uint32_t kSubAllocationsType = 0x2000d;

struct SubAllocations {
  ze_base_properties_t header;
  uint32_t* count;
  Range* ranges;
};

struct FreeCallback {
  ze_base_desc_t header;
  void (*function)(void*);
  void* data;
};

// What queries can see. Extension functions bypass the loader, so a handle that it has wrapped is
// rejected here.
std::shared_ptr<Storage> visible(ze_context_handle_t context, const void* pointer) {
  auto storage = storage_at(find<Context>(context)->driver, address_of(pointer));
  return storage && !storage->is_pinned() ? storage : nullptr;
}

std::shared_ptr<Storage> known(ze_context_handle_t context, const void* pointer) {
  auto storage = visible(context, pointer);
  require(storage != nullptr);
  return storage;
}

void allocate_as(ze_memory_type_t type, ze_context_handle_t context, ze_device_handle_t device,
                 const void* chain, size_t size, size_t alignment, void** pointer) {
  require(pointer, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  Request request{type, find<Context>(context)->driver, nullptr, size, alignment};
  if (device || type == ZE_MEMORY_TYPE_DEVICE) {
    request.device = find<Device>(device).get();
    require(request.device->driver == request.driver, ZE_RESULT_ERROR_DEVICE_LOST);
  }
  if (const auto* import = in_chain<ze_external_memory_import_fd_t>(
          chain, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD)) {
    *pointer = pointer_to(import_dmabuf(*request.driver, request.device, import->fd));
    return;
  }
  require(size != 0 && size <= 64 * kGiB, ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
  require((alignment & (alignment - 1)) == 0 && alignment <= kGiB,
          ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
  request.exportable = in_chain<void>(chain, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC);
  const auto* hint = in_chain<ze_memory_compression_hints_ext_desc_t>(
      chain, ZE_STRUCTURE_TYPE_MEMORY_COMPRESSION_HINTS_EXT_DESC);
  request.uncompressed = hint && (hint->flags & ZE_MEMORY_COMPRESSION_HINTS_EXT_FLAG_UNCOMPRESSED);
  *pointer = pointer_to(allocate(request));
}

void allocate_device(ze_context_handle_t context, const ze_device_mem_alloc_desc_t* descriptor,
                     size_t size, size_t alignment, ze_device_handle_t device, void** pointer) {
  allocate_as(ZE_MEMORY_TYPE_DEVICE, context, device, given(descriptor).pNext, size, alignment,
              pointer);
}

void allocate_host(ze_context_handle_t context, const ze_host_mem_alloc_desc_t* descriptor,
                   size_t size, size_t alignment, void** pointer) {
  allocate_as(ZE_MEMORY_TYPE_HOST, context, nullptr, given(descriptor).pNext, size, alignment,
              pointer);
}

void allocate_shared(ze_context_handle_t context, const ze_device_mem_alloc_desc_t*,
                     const ze_host_mem_alloc_desc_t*, size_t size, size_t alignment,
                     ze_device_handle_t device, void** pointer) {
  allocate_as(ZE_MEMORY_TYPE_SHARED, context, device, nullptr, size, alignment, pointer);
}

// An import may be closed by the pointer that was returned, which includes a pool offset.
void free_pointer(const Driver* driver, const void* pointer, bool deferred = false) {
  const auto storage = storage_at(driver, address_of(pointer));
  const Range range = storage ? allocation_at(*storage, address_of(pointer)) : Range{};
  if (range.size == 0 || storage->physical ||
      (range.base != address_of(pointer) && !storage->imported)) {
    reject(hex(address_of(pointer)) + " is freed, but is not the start of a live allocation");
  }
  if (is_in_use(range)) violation(hex(range.base) + " is freed while a command uses it");
  if (storage->handle_closed) {
    violation(hex(range.base) + " is freed after its GEM handle was closed; Intel's driver aborts");
  }
  if (!deferred) release_exports(*storage, range.base);
  release(storage, range.base);
}

template <class Pointer>
void free_memory(ze_context_handle_t context, Pointer pointer) {
  const Driver* driver = find<Context>(context)->driver;
  const auto storage = storage_at(driver, address_of(pointer));
  if (const auto callback = storage ? std::exchange(storage->on_free, nullptr) : nullptr) {
    the<DriverLock>().unlock();
    callback();
    the<DriverLock>().lock();
  }
  free_pointer(driver, pointer);
}

void free_by_policy(ze_context_handle_t context, const ze_memory_free_ext_desc_t* descriptor,
                    void* pointer) {
  if (given(descriptor).freePolicy != 0) drain();
  if (descriptor->freePolicy == ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_DEFER_FREE) {
    free_pointer(find<Context>(context)->driver, pointer, true);  // Skips the callback.
  } else {
    free_memory(context, pointer);
  }
}

// Only the first structure of the chain is looked at.
void answer_extension(Storage& storage, void* extension) {
  if (type_of(extension) == ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD) {
    static_cast<ze_external_memory_export_fd_t*>(extension)->fd = export_by_query(storage);
    return;
  }
  require(type_of(extension) == kSubAllocationsType, ZE_RESULT_ERROR_INVALID_ENUMERATION);
  const auto& pieces = storage.owner().pieces;
  require(!pieces.empty(), ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION);
  const auto& asked = *static_cast<SubAllocations*>(extension);
  const size_t each = pieces.front().size;
  enumerate(asked.count, asked.ranges, pieces.size(), [&](Range& range, uint32_t i) {
    range = {storage.base + i * each, each};
  });
}

void get_properties(ze_context_handle_t context, const void* pointer,
                    ze_memory_allocation_properties_t* properties, ze_device_handle_t* device) {
  ++counts().queries;
  require(properties, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  const auto storage = visible(context, pointer);
  properties->type = storage ? storage->type : ZE_MEMORY_TYPE_UNKNOWN;
  if (!storage) return;
  if (storage->physical && !storage->driver->mappings_have_a_type()) {
    properties->type = ZE_MEMORY_TYPE_UNKNOWN;
  }
  properties->id = storage->id;
  properties->pageSize = storage->type == ZE_MEMORY_TYPE_HOST ? kPage : 64 * kKiB;
  if (device) *device = storage->device ? handle_of(*storage->device) : nullptr;
  if (properties->pNext) answer_extension(*storage, properties->pNext);
}

void get_range(ze_context_handle_t context, const void* pointer, void** base, size_t* size) {
  ++counts().queries;
  const auto storage = visible(context, pointer);
  require(storage != nullptr, kAddressNotFound);
  const Range range = storage->is_pool() ? allocation_at(*storage, address_of(pointer))
                                         : Range{storage->base, storage->size};
  require(range.size != 0, kAddressNotFound);
  if (base) *base = pointer_to(range.base);
  if (size) *size = range.size;
}

void get_ipc_handle(ze_context_handle_t context, const void* pointer, ze_ipc_mem_handle_t* handle) {
  *handle = make_ipc_handle(*known(context, pointer), address_of(pointer), 0);
}

void get_ipc_handles(ze_context_handle_t context, const void* pointer, uint32_t* count,
                     ze_ipc_mem_handle_t* handles) {
  const auto storage = known(context, pointer);
  enumerate(count, handles, storage->owner().pieces.size(), [&](auto& handle, uint32_t i) {
    handle = make_ipc_handle(*storage, address_of(pointer), i);
  });
}

void put_handle(ze_context_handle_t context, ze_ipc_mem_handle_t handle) {
  require(find<Context>(context)->driver->counts_exports(), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
  put_ipc_handle(handle);
}

void open_handles(ze_context_handle_t context, ze_device_handle_t device, uint32_t count,
                  ze_ipc_mem_handle_t* handles, ze_ipc_memory_flags_t, void** pointer) {
  find<Context>(context);
  *pointer = pointer_to(open_ipc_handles(*find<Device>(device), {handles, count}));
}

void open_handle(ze_context_handle_t context, ze_device_handle_t device, ze_ipc_mem_handle_t handle,
                 ze_ipc_memory_flags_t flags, void** pointer) {
  open_handles(context, device, 1, &handle, flags, pointer);
}

// An offset is kept only in a pool: not an interior pointer's, nor a mapping's in physical memory.
void map_device_memory(ze_context_handle_t context, const void* pointer, void** mapped,
                       void* next) {
  require(!next, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
  const auto storage = known(context, pointer);
  std::byte* first = map_to_host(storage->owner());
  require(first, kIncompatibleResource);
  *mapped = first + (storage->is_pool() ? address_of(pointer) - storage->base : 0);
}

void import_pointer(ze_driver_handle_t handle, void* pointer, size_t size) {
  import_host_pointer(*find<Driver>(handle), pointer, size);
}

void release_pointer(ze_driver_handle_t handle, void* pointer) {
  free_pointer(find<Driver>(handle).get(), pointer);
}

void register_free_callback(ze_context_handle_t context, const FreeCallback* callback,
                            void* pointer) {
  require(given(callback).function);
  known(context, pointer)->on_free = [kept = *callback] { kept.function(kept.data); };
}

struct Extensions : std::map<std::string_view, void*> {
  Extensions() {
#define OFFER(function, body) emplace(#function, reinterpret_cast<void*>(ENTRY(function, body)))
    OFFER(zexMemGetIpcHandles, get_ipc_handles);
    OFFER(zexMemOpenIpcHandles, open_handles);
    OFFER(zexMemFreeRegisterCallbackExt, register_free_callback);
    OFFER(zexDriverImportExternalPointer, import_pointer);
    OFFER(zexDriverReleaseImportedPointer, release_pointer);
    OFFER(zeIntelMemMapDeviceMemToHost, map_device_memory);
#undef OFFER
  }
};

}  // namespace

void* memory_extension(const Driver& driver, std::string_view name) {
  if (name == "zeIntelMemMapDeviceMemToHost" && !driver.maps_to_host()) return nullptr;
  if (name == "zexMemFreeRegisterCallbackExt" && !driver.has_free_callback()) return nullptr;
  const auto found = the<Extensions>().find(name);
  return found == the<Extensions>().end() ? nullptr : found->second;
}

TABLE(zeGetMemProcAddrTable, ze_mem_dditable_t) {
  the<Extensions>();  // Makes their names known.
  table.pfnAllocDevice = ENTRY(zeMemAllocDevice, allocate_device);
  table.pfnAllocHost = ENTRY(zeMemAllocHost, allocate_host);
  table.pfnAllocShared = ENTRY(zeMemAllocShared, allocate_shared);
  table.pfnFree = ENTRY(zeMemFree, free_memory<void*>);
  table.pfnFreeExt = ENTRY(zeMemFreeExt, free_by_policy);
  table.pfnGetAllocProperties = ENTRY(zeMemGetAllocProperties, get_properties);
  table.pfnGetAddressRange = ENTRY(zeMemGetAddressRange, get_range);
  table.pfnGetIpcHandle = ENTRY(zeMemGetIpcHandle, get_ipc_handle);
  table.pfnOpenIpcHandle = ENTRY(zeMemOpenIpcHandle, open_handle);
  table.pfnCloseIpcHandle = ENTRY(zeMemCloseIpcHandle, free_memory<const void*>);
  set_later_slot(version, table, 6, 10, ENTRY(zeMemPutIpcHandle, put_handle));
}

}  // namespace xe::sim
