// Which memory is compressed, and how a program can tell.
#include "support.hpp"

namespace {

constexpr size_t kSize = 3 * kMiB;  // Too large for a pool.
constexpr uint32_t kIncompatibleResource = 0x7fff0003;

uint32_t try_mapping(const Gpu& gpu, const void* pointer) {
  void* mapped = nullptr;
  return extension<MapToHost>("zeIntelMemMapDeviceMemToHost")(gpu.context(), pointer, &mapped,
                                                              nullptr);
}

// The bytes come from device memory, since a driver may do a small upload with the CPU.
bool exports_its_bytes(const Gpu& gpu, const Memory& memory, uint32_t seed = 1) {
  gpu.copy(memory.get(), filled(gpu, 4000, seed, Kind::exportable).get(), 4000);
  const Handle handle(gpu, memory.get());
  return View(handle.fd).shows(pattern(4000, seed), handle.offset);
}

void with_decompression() {
  with("XE_SIM_DECOMPRESSION", "1");
  need_battlemage();
}

}  // namespace

TestSuite(compression, .timeout = 60);

Test(compression, only_battlemage_compresses_by_default) {
  const Gpu gpu;
  cr_expect_eq(exports_its_bytes(gpu, gpu.alloc(kSize)), !is_battlemage());
  cr_expect_eq(exports_its_bytes(gpu, gpu.alloc(4000)), !is_battlemage());
}

Test(compression, the_debug_key_turns_it_off, .init = without_compression) {
  const Gpu gpu;
  cr_expect(exports_its_bytes(gpu, gpu.alloc(kSize)));
}

Test(compression, the_drivers_mapping_refuses_exactly_what_is_compressed, .init = need_battlemage) {
  const Gpu gpu;
  cr_expect_eq(try_mapping(gpu, gpu.alloc(kSize).get()), kIncompatibleResource);
  cr_expect_eq(try_mapping(gpu, gpu.alloc(8).get()), kIncompatibleResource);
  cr_expect_eq(try_mapping(gpu, gpu.alloc(kSize, Kind::exportable).get()), 0);
}

Test(compression, the_hint_alone_is_ignored_up_to_26_31, .init = need_battlemage) {
  const Gpu gpu;
  auto hint = described<ze_memory_compression_hints_ext_desc_t>(
      ZE_STRUCTURE_TYPE_MEMORY_COMPRESSION_HINTS_EXT_DESC);
  hint.flags = ZE_MEMORY_COMPRESSION_HINTS_EXT_FLAG_UNCOMPRESSED;
  cr_expect_eq(exports_its_bytes(gpu, allocate_with(gpu, kSize, &hint)), release() > 2631);
}

Test(compression, physical_memory_is_plain, .init = need_battlemage) {
  const Gpu gpu;
  const PhysicalMemory physical(gpu, 2 * kMiB);
  VirtualRange range(gpu, 2 * kMiB);
  range.map(0, 2 * kMiB, physical);
  cr_expect_eq(try_mapping(gpu, range.data()), 0);
}

Test(compression, an_export_decompresses_if_the_kernel_can, .init = with_decompression) {
  const Gpu gpu;
  for (const size_t size : {kSize, size_t{4000}}) {
    const auto memory = gpu.alloc(size);
    cr_expect_eq(try_mapping(gpu, memory.get()), kIncompatibleResource, "asking does not");
    cr_expect(exports_its_bytes(gpu, memory) && try_mapping(gpu, memory.get()) == 0, "%zu", size);
  }
}

Test(compression, eviction_undoes_decompression_unseen, .init = with_decompression) {
  const Gpu gpu;
  const auto memory = gpu.alloc(kSize);
  cr_assert(exports_its_bytes(gpu, memory));
  ZE_APP_CALL(zeContextEvictMemory, gpu.context(), gpu.device(), memory.get(), kSize);
  ZE_APP_CALL(zeContextMakeMemoryResident, gpu.context(), gpu.device(), memory.get(), kSize);
  cr_expect_not(exports_its_bytes(gpu, memory, 2));
  cr_expect_eq(try_mapping(gpu, memory.get()), 0);
  cr_expect(gpu.download(memory.get(), 4000) == pattern(4000, 2));
}

Test(compression, so_does_eviction_and_then_a_copy, .init = with_decompression) {
  const Gpu gpu;
  const auto memory = gpu.alloc(kSize);
  cr_assert(exports_its_bytes(gpu, memory));
  ZE_APP_CALL(zeContextEvictMemory, gpu.context(), gpu.device(), memory.get(), kSize);
  cr_expect_not(exports_its_bytes(gpu, memory, 2));
}
