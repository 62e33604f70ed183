// Virtual and physical memory.
#include "memory/virtual.hpp"

#include <cstdio>

#include "api/entry.hpp"
#include "run/engine.hpp"

namespace xe::sim {
namespace {

struct Physical : Object {
  using Handle = ze_physical_mem_handle_t;
  static constexpr const char* kNoun = "physical memory object";

  std::shared_ptr<Storage> storage;
};

Driver& supporting_driver(ze_context_handle_t context) {
  Driver& driver = *find<Context>(context)->driver;
  require(driver.has_virtual_memory(), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
  return driver;
}

// Addresses can be reserved on any backing, but nothing can be mapped at them.
void require_host_backing() {
  if (backing().pieces_are_files()) return;
  std::fprintf(stderr, "xe_sim: virtual memory needs XE_SIM_BACKING=host\n");
  throw Refusal{ZE_RESULT_ERROR_UNSUPPORTED_FEATURE};
}

std::shared_ptr<Reservation> reserved(ze_context_handle_t context, const void* pointer,
                                      size_t size) {
  const Driver& driver = supporting_driver(context);
  auto reservation = reservation_around({address_of(pointer), size});
  require(reservation && reservation->driver == &driver);
  return reservation;
}

bool is_whole_pages(size_t size) { return size != 0 && size % page_size_for(size) == 0; }

Range paged_range(const void* pointer, size_t size) {
  require(is_whole_pages(size), ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
  require(address_of(pointer) % page_size_for(size) == 0, ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
  return {address_of(pointer), size};
}

void set_access(Reservation& reservation, ze_memory_access_attribute_t access) {
  require(access <= ZE_MEMORY_ACCESS_ATTRIBUTE_READONLY, ZE_RESULT_ERROR_INVALID_ENUMERATION);
  reservation.access = access;
}

void unmap_at_rest(Reservation& reservation, uint64_t address) {
  if (is_in_use({address, reservation.mappings.at(address)->size})) {
    violation(hex(address) + " is unmapped while a command uses it");
  }
  unmap_physical(reservation, address);
}

void query_page_size(ze_context_handle_t context, ze_device_handle_t, size_t size, size_t* page) {
  supporting_driver(context);
  require(page, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  *page = page_size_for(size);
}

// The wanted address is only a hint, which is never followed.
void reserve_range(ze_context_handle_t context, const void*, size_t size, void** pointer) {
  Driver& driver = supporting_driver(context);
  require(pointer, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  require(size != 0 && size % kPage == 0, ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
  *pointer = pointer_to(reserve(driver, size));
}

void free_range(ze_context_handle_t context, const void* pointer, size_t size) {
  const auto reservation = reserved(context, pointer, size);
  require(size == reservation->range.size);
  auto& mappings = reservation->mappings;
  if (!mappings.empty()) violation(hex(address_of(pointer)) + " is freed while it has mappings");
  while (!mappings.empty()) unmap_physical(*reservation, mappings.begin()->first);
  unreserve(*reservation);
}

void map_range(ze_context_handle_t context, const void* pointer, size_t size,
               ze_physical_mem_handle_t handle, size_t offset,
               ze_memory_access_attribute_t access) {
  const Driver& driver = supporting_driver(context);
  const auto physical = find<Physical>(handle)->storage;
  const Range range = paged_range(pointer, size);
  if (!driver.maps_at_offsets()) offset = 0;
  require(offset == 0 || is_whole_pages(offset), ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT);
  require(Range{0, physical->size}.holds(offset, size));
  if (is_mapped(*physical)) {
    // Older drivers accept this, and then reach the memory at neither address.
    if (!driver.maps_at_offsets()) violation("physical memory is mapped twice");
    throw Refusal{ZE_RESULT_ERROR_INVALID_ARGUMENT};
  }
  const auto reservation = reserved(context, pointer, size);
  require(!reservation->mappings.contains(range.base));
  for (const auto& [base, mapping] : reservation->mappings) {
    if (range.overlaps({base, mapping->size})) reject(hex(range.base) + " overlaps a mapping");
  }
  set_access(*reservation, access);
  map_physical(*reservation, range, physical, offset);
}

// A mapping goes whole or not at all, and the call succeeds either way.
void unmap_range(ze_context_handle_t context, const void* pointer, size_t size) {
  const Driver& driver = supporting_driver(context);
  const Range range = paged_range(pointer, size);
  const auto reservation = reservation_around({range.base, 1});
  if (!reservation) return;
  std::vector<uint64_t> chosen;
  for (const auto& [base, mapping] : reservation->mappings) {
    if (driver.unmaps_ranges() ? range.holds(base, mapping->size) : base == range.base) {
      chosen.push_back(base);
    }
  }
  for (const uint64_t base : chosen) unmap_at_rest(*reservation, base);
}

// Intel's driver changes a mapping's access by making it anew, and forgets its offset.
void set_attribute(ze_context_handle_t context, const void* pointer, size_t size,
                   ze_memory_access_attribute_t access) {
  const auto reservation = reserved(context, pointer, size);
  const bool changes = access != reservation->access;
  set_access(*reservation, access);
  const auto found = reservation->mappings.find(address_of(pointer));
  if (!changes || found == reservation->mappings.end()) return;
  const auto old = found->second;
  unmap_at_rest(*reservation, old->base);
  map_physical(*reservation, {old->base, old->size}, old->physical, 0);
}

void get_attribute(ze_context_handle_t context, const void* pointer, size_t size,
                   ze_memory_access_attribute_t* access, size_t* extent) {
  require(access && extent, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  const auto reservation = reserved(context, pointer, size);
  *access = reservation->access;
  *extent = reservation->range.size;
}

void create_physical(ze_context_handle_t context, ze_device_handle_t device,
                     ze_physical_mem_desc_t* descriptor, ze_physical_mem_handle_t* handle) {
  constexpr uint32_t kOnHost = 1U << 1;
  const Driver& driver = supporting_driver(context);
  require_host_backing();
  require(find<Device>(device)->driver == &driver);
  require(!(given(descriptor).flags & kOnHost) &&
              !in_chain<void>(descriptor->pNext, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD),
          ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
  require(is_whole_pages(descriptor->size), ZE_RESULT_ERROR_UNSUPPORTED_SIZE);
  const auto physical = std::make_shared<Physical>();
  physical->storage = allocate_physical(*find<Device>(device), descriptor->size);
  publish(physical, handle);
}

void destroy_physical(ze_context_handle_t context, ze_physical_mem_handle_t handle) {
  supporting_driver(context);
  if (is_mapped(*find<Physical>(handle)->storage)) {
    violation("physical memory is destroyed while it is mapped");
  }
  destroy<Physical>(handle);
}

}  // namespace

TABLE(zeGetPhysicalMemProcAddrTable, ze_physical_mem_dditable_t) {
  table.pfnCreate = ENTRY(zePhysicalMemCreate, create_physical);
  table.pfnDestroy = ENTRY(zePhysicalMemDestroy, destroy_physical);
}

TABLE(zeGetVirtualMemProcAddrTable, ze_virtual_mem_dditable_t) {
  table.pfnQueryPageSize = ENTRY(zeVirtualMemQueryPageSize, query_page_size);
  table.pfnReserve = ENTRY(zeVirtualMemReserve, reserve_range);
  table.pfnFree = ENTRY(zeVirtualMemFree, free_range);
  table.pfnMap = ENTRY(zeVirtualMemMap, map_range);
  table.pfnUnmap = ENTRY(zeVirtualMemUnmap, unmap_range);
  table.pfnSetAccessAttribute = ENTRY(zeVirtualMemSetAccessAttribute, set_attribute);
  table.pfnGetAccessAttribute = ENTRY(zeVirtualMemGetAccessAttribute, get_attribute);
}

}  // namespace xe::sim
