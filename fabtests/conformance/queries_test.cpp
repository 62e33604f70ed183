// What the driver says of devices and pointers.
#include <level_zero/loader/ze_loader.h>

#include <set>
#include <string>

#include "support.hpp"

TestSuite(queries, .timeout = 60);

Test(queries, every_device_has_its_own_uuid_and_an_intel_pci_id) {
  std::set<std::string> uuids;
  for (auto* device : devices()) {
    const auto found = properties_of(device);
    cr_expect(found.type == ZE_DEVICE_TYPE_GPU && found.vendorId == 0x8086);
    uuids.emplace(std::begin(found.uuid.id), std::end(found.uuid.id));
  }
  cr_expect(!uuids.empty() && uuids.size() == devices().size());
}

Test(queries, another_context_knows_an_interior_pointer) {
  const Gpu gpu;
  const Gpu other;
  const auto memory = gpu.alloc(3 * kMiB + 5);
  const uint8_t* last = memory.get() + 3 * kMiB + 4;
  cr_expect_eq(properties_of(other, last).type, ZE_MEMORY_TYPE_DEVICE);
  cr_expect_eq(id_of(other, last), id_of(gpu, memory.get()));
  cr_expect(range_of(other, last) == Extent(memory.get(), 3 * kMiB + 5));
  cr_expect_eq(device_of(other, last), gpu.device());
}

Test(queries, an_id_ends_with_its_allocation_even_in_recycled_memory) {
  const Gpu gpu;
  gpu.alloc(4 * kMiB).reset();
  const auto memory = gpu.alloc(3 * kMiB + 5);
  cr_expect_not(is_known(gpu, memory.get() + 3 * kMiB + 5));
}

Test(queries, each_kind_of_memory_has_its_type) {
  const Gpu gpu;
  const Bytes plain(100);
  cr_expect_eq(properties_of(gpu, gpu.alloc(100, Kind::host).get()).type, ZE_MEMORY_TYPE_HOST);
  cr_expect_eq(properties_of(gpu, gpu.alloc(100, Kind::shared).get()).type, ZE_MEMORY_TYPE_SHARED);
  cr_expect(!is_known(gpu, plain.data()) && !range_of(gpu, plain.data()));
  cr_expect_null(device_of(gpu, plain.data()));
}

Test(queries, an_id_returns_only_with_the_same_dmabuf) {
  const Gpu gpu;
  auto memory = gpu.alloc(4 * kMiB, Kind::exportable);
  const uint64_t id = id_of(gpu, memory.get());
  const xe::UniqueFd first(dup(export_fd(gpu, memory.get())));
  memory.reset();
  memory = gpu.alloc(4 * kMiB, Kind::exportable);
  cr_expect_eq(id_of(gpu, memory.get()) == id,
               inode_of(export_fd(gpu, memory.get())) == inode_of(first.get()));
}

Test(queries, only_battlemage_recycles_freed_memory_with_its_id) {
  const Gpu gpu;
  auto memory = gpu.alloc(4 * kMiB);
  const void* address = memory.get();
  const uint64_t id = id_of(gpu, address);
  memory.reset();
  cr_expect_eq(is_known(gpu, address), is_battlemage());
  memory = gpu.alloc(4 * kMiB);
  cr_expect_eq(id_of(gpu, memory.get()) == id, is_battlemage());
}

Test(queries, a_large_allocation_is_unknown_once_freed) {
  const Gpu gpu;
  const void* address = gpu.alloc(258 * kMiB).get();
  cr_expect(!is_known(gpu, address) && !range_of(gpu, address));
}

Test(queries, pinned_pages_stay_unknown_and_can_be_copied) {
  const Gpu gpu;
  const auto memory = filled(gpu, 4 * kKiB, 1);
  alignas(4 * kKiB) static uint8_t page[4 * kKiB];
  auto* pin = extension<ze_result_t(void*, void*, size_t)>("zexDriverImportExternalPointer");
  auto* unpin = extension<ze_result_t(void*, void*)>("zexDriverReleaseImportedPointer");
  cr_assert(pin && unpin);
  void* native = nullptr;
  ZE_APP_CALL(zelLoaderTranslateHandle, ZEL_HANDLE_DRIVER, driver(), &native);
  ZE_APP_CALL(pin, native, page, sizeof page);
  cr_expect(!is_known(gpu, page) && !range_of(gpu, page));
  gpu.copy(page, memory.get(), sizeof page);
  cr_expect(Bytes(page, std::end(page)) == pattern(sizeof page, 1));
  ZE_APP_CALL(unpin, native, page);
}

Test(queries, extensions_appear_with_their_release) {
  cr_expect_eq(extension<void()>("zeIntelMemMapDeviceMemToHost") != nullptr, release() >= 2601);
  cr_expect_eq(FreeCounter::registrar() != nullptr, release() >= 2540);
}
