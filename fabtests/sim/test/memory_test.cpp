// Pointers, pools, recycling, compression, tiles and CPU mappings.
#include <linux/dma-buf.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <csignal>

#include "support.hpp"

namespace {

uint8_t* map_through_driver(const Gpu& gpu, const void* pointer) {
  void* mapped = nullptr;
  extension<MapToHost>("zeIntelMemMapDeviceMemToHost")(gpu.context(), pointer, &mapped, nullptr);
  return static_cast<uint8_t*>(mapped);
}

void* map_dmabuf(int fd, size_t size) {
  return mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

void need_preloading() {
#ifdef __SANITIZE_THREAD__
  cr_skip_test("the driver cannot be preloaded ahead of TSan");
#endif
  cr_assert(sim().sees_mappings());
}

bool system_call_can_read(const void* pointer) {
  const int fd = memfd_create("sink", 0);
  const bool can = write(fd, pointer, 1) == 1;
  close(fd);
  return can;
}

// For an allocation too large for a pool.
bool nic_sees_contents(Kind kind = Kind::device) {
  const Gpu gpu;
  const auto memory = filled(gpu, 3 * kMiB, 1, kind);
  const bool sees = read_dmabuf(export_fd(gpu, memory.get()), 0, 3 * kMiB) == pattern(3 * kMiB, 1);
  cr_assert(gpu.download(memory.get(), 3 * kMiB) == pattern(3 * kMiB, 1));
  return sees;
}

}  // namespace

TestSuite(memory, .timeout = 60);

Test(memory, the_cpu_cannot_touch_a_device_pointer, .signal = SIGSEGV) {
  const Gpu gpu;
  const auto shared = filled(gpu, 64, 1, Kind::shared);  // Installs the migration's handler.
  const auto memory = gpu.alloc(64);
  cr_assert_not(system_call_can_read(memory.get()));
  *static_cast<volatile uint8_t*>(memory.get()) = 1;
}

Test(memory, shared_usm_migrates) {
  const Gpu gpu;
  const auto memory = filled(gpu, 100, 1, Kind::shared);
  cr_assert_not(system_call_can_read(memory.get()));
  cr_assert(Bytes(memory.get(), memory.get() + 100) == pattern(100, 1));
  cr_assert(system_call_can_read(memory.get()));
}

Test(memory, an_unknown_pointer_has_a_type_and_no_range) {
  const Gpu gpu;
  auto found =
      described<ze_memory_allocation_properties_t>(ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
  found.id = 77;
  ZE_APP_CALL(zeMemGetAllocProperties, gpu.context(), &found, &found, nullptr);
  cr_assert(found.type == ZE_MEMORY_TYPE_UNKNOWN && found.id == 77);
  cr_assert_neq(zeMemGetAddressRange(gpu.context(), &found, nullptr, nullptr), ZE_RESULT_SUCCESS);
}

Test(memory, max_reuses_an_address_with_a_new_id) {
  const Gpu gpu;
  auto memory = gpu.alloc(1000);
  const void* address = memory.get();
  const uint64_t id = properties_of(gpu, address).id;
  memory.reset();
  cr_assert_eq(properties_of(gpu, address).type, ZE_MEMORY_TYPE_UNKNOWN);
  memory = gpu.alloc(1000);
  cr_assert_eq(memory.get(), address);
  cr_assert_neq(properties_of(gpu, address).id, id);
}

Test(memory, battlemage_recycles_address_contents_and_id, .init = on_battlemage) {
  const Gpu gpu;
  auto memory = filled(gpu, 4 * kMiB, 1);
  const void* address = memory.get();
  const uint64_t id = properties_of(gpu, address).id;
  memory.reset();
  cr_assert_eq(properties_of(gpu, address).type, ZE_MEMORY_TYPE_DEVICE);
  memory = gpu.alloc(3 * kMiB);
  size_t size = 0;
  ZE_APP_CALL(zeMemGetAddressRange, gpu.context(), address, nullptr, &size);
  cr_assert(memory.get() == address && size == 3 * kMiB && properties_of(gpu, address).id == id);
  cr_assert(gpu.download(address, 100) == pattern(100, 1));
}

Test(memory, a_chunk_exports_its_whole_pool, .init = on_battlemage) {
  with("NEOReadDebugKeys", "1");
  with("RenderCompressedBuffersEnabled", "0");
  const Gpu gpu;
  const auto first = filled(gpu, 3000, 1);
  auto second = filled(gpu, 3000, 2);
  cr_assert_eq(properties_of(gpu, first.get()).id, properties_of(gpu, second.get()).id);
  void* base = nullptr;
  size_t size = 0;
  ZE_APP_CALL(zeMemGetAddressRange, gpu.context(), second.get() + 5, &base, &size);
  cr_assert(base == second.get() && size == 3000);

  ze_ipc_mem_handle_t handle{};
  ZE_APP_CALL(zeMemGetIpcHandle, gpu.context(), second.get(), &handle);
  uint64_t offset = 0;
  std::memcpy(&offset, handle.data + 8, sizeof offset);
  const int fd = export_fd(gpu, second.get());
  cr_assert_eq(size_of_dmabuf(fd), 2 * kMiB);
  cr_assert(read_dmabuf(fd, offset, 3000) == pattern(3000, 2));
  cr_assert(read_dmabuf(fd, 0, 3000) != pattern(3000, 2));
  cr_assert_eq(map_through_driver(gpu, second.get() + 5)[0], pattern(6, 2)[5]);

  second.reset();
  cr_assert_eq(properties_of(gpu, base).type, ZE_MEMORY_TYPE_DEVICE);
  cr_assert_neq(zeMemGetAddressRange(gpu.context(), base, nullptr, nullptr), ZE_RESULT_SUCCESS);
  const auto apart = gpu.alloc(3000, Kind::exportable);
  cr_assert_eq(size_of_dmabuf(export_fd(gpu, apart.get())), 64 * kKiB);
}

Test(memory, two_visible_cards_turn_pools_and_compression_off, .init = on_battlemage) {
  with("XE_SIM_DEVICES", "2");
  const Gpu gpu;
  const auto first = gpu.alloc(100);
  const auto second = gpu.alloc(100);
  cr_assert_neq(properties_of(gpu, first.get()).id, properties_of(gpu, second.get()).id);
  cr_assert(nic_sees_contents());
}

Test(memory, compressed_memory_exports_wrong_bytes_and_has_no_mapping, .init = on_battlemage) {
  cr_assert_not(nic_sees_contents());
  cr_assert(nic_sees_contents(Kind::exportable));
  const Gpu gpu;
  cr_assert_null(map_through_driver(gpu, gpu.alloc(3 * kMiB).get()));
  cr_assert_null(map_through_driver(gpu, gpu.alloc(8).get()), "its pool is compressed");
  cr_assert_not_null(map_through_driver(gpu, gpu.alloc(8, Kind::exportable).get()));
}

Test(memory, export_decompresses_with_the_kernels_help, .init = on_battlemage) {
  with("XE_SIM_DECOMPRESSION", "1");
  cr_assert(nic_sees_contents());
}

Test(memory, an_older_release_neither_decompresses_nor_maps, .init = on_battlemage) {
  with("XE_SIM_DECOMPRESSION", "1");
  with("XE_SIM_RELEASE", "25.40");
  cr_assert_not(nic_sees_contents());
  cr_assert_null(extension<MapToHost>("zeIntelMemMapDeviceMemToHost"));
}

Test(memory, a_split_allocation_exports_its_first_half) {
  need_host_backing();
  with("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE");
  const Gpu gpu;
  const auto memory = filled(gpu, kMiB, 1);
  cr_assert_eq(size_of_dmabuf(export_fd(gpu, memory.get())), kMiB / 2);

  ze_ipc_mem_handle_t handles[4] = {};
  uint32_t count = 4;
  extension<ze_result_t(void*, void*, uint32_t*, void*)>("zexMemGetIpcHandles")(
      gpu.context(), memory.get(), &count, handles);
  cr_assert_eq(count, 2);
  int second = -1;
  std::memcpy(&second, handles[1].data, sizeof second);
  cr_assert_eq(read_dmabuf(second, 0, 1)[0], pattern(kMiB, 1)[kMiB / 2]);
}

Test(memory, touches_of_a_cpu_mapping_are_counted) {
  need_preloading();
  need_host_backing();
  const Gpu gpu;
  const auto memory = gpu.alloc(kMiB);
  auto* mapped = static_cast<uint8_t*>(map_dmabuf(export_fd(gpu, memory.get()), kMiB));
  cr_assert(counts().mappings == 1 && counts().mapped_bytes == 0);
  std::memset(mapped, 7, kMiB / 2);
  cr_assert_eq(counts().mapped_bytes, kMiB / 2);
  cr_assert(gpu.download(memory.get(), 10) == Bytes(10, 7));

  sim().reset();
  cr_assert_eq(counts().mapped_bytes, 0);
  cr_assert_eq(Bytes(mapped, mapped + kMiB)[0], 7);
  munmap(mapped, kMiB);
  cr_assert(counts().mapped_bytes == kMiB && counts().live_mappings == 0);
}

Test(memory, touches_of_the_drivers_mapping_are_counted, .init = on_battlemage) {
  need_host_backing();
  const Gpu gpu;
  const auto memory = gpu.alloc(kMiB, Kind::exportable);
  std::memset(map_through_driver(gpu, memory.get()), 7, kMiB);
  cr_assert_eq(counts().mapped_bytes, kMiB);
}

Test(memory, mappings_can_be_refused_except_to_the_nic, .init = on_battlemage) {
  need_preloading();
  need_host_backing();
  const Gpu gpu;
  const auto memory = filled(gpu, kMiB, 1, Kind::exportable);
  const int fd = export_fd(gpu, memory.get());
  change("XE_SIM_MAPPINGS", "refuse");
  cr_assert_eq(map_dmabuf(fd, kMiB), MAP_FAILED);
  cr_assert_null(map_through_driver(gpu, memory.get()));
  const auto* nic =
      reinterpret_cast<uint8_t*>(syscall(SYS_mmap, nullptr, kMiB, PROT_READ, MAP_SHARED, fd, 0L));
  cr_assert(Bytes(nic, nic + kMiB) == pattern(kMiB, 1));
  cr_assert_eq(counts().mapped_bytes, 0);
}

Test(memory, a_read_sync_is_a_violation) {
  need_preloading();
  const Gpu gpu;
  const auto memory = gpu.alloc(64);
  dma_buf_sync sync{DMA_BUF_SYNC_START | DMA_BUF_SYNC_READ};
  cr_assert_eq(ioctl(export_fd(gpu, memory.get()), DMA_BUF_IOCTL_SYNC, &sync), 0);
  cr_assert_eq(counts().violations, 1);
}

// The loader's wrapper of a handle is an object that points to it.
Test(memory, extensions_reject_wrapped_handles, .init = on_battlemage) {
  const Gpu gpu;
  const auto memory = gpu.alloc(kMiB, Kind::exportable);
  void* wrapped_driver[] = {driver()};
  void* wrapped_context[] = {gpu.context()};
  Bytes pages(4 * kKiB);
  void* mapped = nullptr;
  cr_expect_neq(extension<ze_result_t(void*, void*, size_t)>("zexDriverImportExternalPointer")(
                    wrapped_driver, pages.data(), pages.size()),
                ZE_RESULT_SUCCESS);
  cr_expect_neq(extension<ze_result_t(void*, void*, void**, void*)>("zeIntelMemMapDeviceMemToHost")(
                    wrapped_context, memory.get(), &mapped, nullptr),
                ZE_RESULT_SUCCESS);
  cr_expect_eq(counts().violations, 2);
}
