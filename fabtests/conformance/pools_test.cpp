// Small allocations that share one dma-buf.
#include "support.hpp"

TestSuite(pools, .timeout = 60);

Test(pools, only_battlemage_pools_and_never_exportable_memory) {
  const Gpu gpu;
  const auto share = [&](size_t size, Kind kind) {
    const auto first = gpu.alloc(size, kind);
    const auto second = gpu.alloc(size, kind);
    return id_of(gpu, first.get()) == id_of(gpu, second.get());
  };
  cr_expect_eq(share(100, Kind::device), is_battlemage());
  cr_expect_eq(share(kMiB, Kind::device), is_battlemage());
  cr_expect_eq(share(2 * kMiB, Kind::device), is_battlemage() && release() != 2627);
  cr_expect_not(share(2 * kMiB + 1, Kind::device));
  cr_expect_not(share(100, Kind::exportable));
}

Test(pools, a_debug_key_turns_them_off) {
  with("NEOReadDebugKeys", "1");
  with("EnableDeviceUsmAllocationPool", "0");
  need_battlemage();
  const Gpu gpu;
  const auto first = gpu.alloc(100);
  const auto second = gpu.alloc(100);
  cr_expect_neq(id_of(gpu, first.get()), id_of(gpu, second.get()));
}

Test(pools, a_chunk_lies_in_its_pool_where_the_handle_says) {
  without_compression();
  need_battlemage();
  const Gpu gpu;
  for (const size_t size : {size_t{1000}, 20 * kKiB, 100 * kKiB, kMiB}) {
    const auto chunk = filled(gpu, size, 1);
    const Handle handle(gpu, chunk.get());
    cr_expect(range_of(gpu, chunk.get() + 5) == Extent(chunk.get(), size));
    const size_t pool = size > 64 * kKiB && release() != 2627 ? 16 * kMiB : 2 * kMiB;
    cr_expect(size_of_dmabuf(handle.fd) == pool && handle.offset != 0, "for %zu bytes", size);
    cr_expect(View(handle.fd).shows(pattern(size, 1), handle.offset));
  }
}

Test(pools, exactly_the_pools_bytes_have_its_id, .init = need_battlemage) {
  const Gpu gpu;
  const auto chunk = gpu.alloc(1000);
  const Handle handle(gpu, chunk.get());
  const uint8_t* first = chunk.get() - handle.offset;
  const uint8_t* last = first + size_of_dmabuf(handle.fd) - 1;
  const auto in_pool = [&](const uint8_t* byte) {
    return is_known(gpu, byte) && id_of(gpu, byte) == id_of(gpu, chunk.get());
  };
  cr_expect(in_pool(first) && in_pool(last) && !in_pool(first - 1) && !in_pool(last + 1));
}

Test(pools, a_freed_chunk_keeps_its_type_and_loses_its_range, .init = need_battlemage) {
  const Gpu gpu;
  const auto kept = gpu.alloc(1000);
  const void* freed = gpu.alloc(1000).get();
  cr_expect(is_known(gpu, freed) && !range_of(gpu, freed));
}

Test(pools, a_put_closes_the_descriptor_of_the_applications_query, .init = need_battlemage) {
  const Gpu gpu;
  const auto chunk = gpu.alloc(1000);
  const int fd = export_fd(gpu, chunk.get());
  cr_expect(Handle(gpu, chunk.get()).put() == 0 && !is_open(fd));
}

Test(pools, any_free_drops_a_handles_reference_but_not_a_querys, .init = need_battlemage) {
  const Gpu gpu;
  const auto chunk = gpu.alloc(1000);
  const int fd = export_fd(gpu, chunk.get());
  gpu.alloc(1000).reset();
  cr_expect(is_open(fd));
  cr_expect_eq(Handle(gpu, chunk.get()).fd, fd);
  gpu.alloc(1000).reset();
  cr_expect_not(is_open(fd));
}

Test(pools, a_chunk_at_the_first_byte_makes_queries_count, .init = need_battlemage) {
  const Gpu gpu;
  const auto chunk = gpu.alloc(1000);
  const auto lowest = gpu.alloc(3000);
  const int fd = export_fd(gpu, chunk.get());
  const Handle handle(gpu, lowest.get());
  cr_expect(handle.fd == fd && handle.offset == 0);
  cr_expect(handle.put() == 0 && is_open(fd));
}
