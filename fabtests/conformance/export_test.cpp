// What an exported dma-buf holds, and who closes its descriptor.
#include "support.hpp"

namespace {

// Too large for a pool or for recycling.
constexpr size_t kLarge = 258 * kMiB;

}  // namespace

TestSuite(exports, .timeout = 60);

Test(exports, exportable_memory_is_plain_and_starts_its_dmabuf) {
  const Gpu gpu;
  const auto memory = filled(gpu, 3000, 1, Kind::exportable);
  const View view(export_fd(gpu, memory.get()));
  cr_expect(view.shows(pattern(3000, 1)));
  view.write(pattern(3000, 2));
  cr_expect(gpu.download(memory.get(), 3000) == pattern(3000, 2));
}

Test(exports, a_dmabuf_is_the_allocation_rounded_up_to_64_kib) {
  const Gpu gpu;
  for (const size_t size : {size_t{1}, 100 * kKiB, 2 * kMiB + 1}) {
    const auto memory = gpu.alloc(size, Kind::exportable);
    cr_expect_eq(size_of_dmabuf(export_fd(gpu, memory.get())),
                 (size + 64 * kKiB - 1) / (64 * kKiB) * (64 * kKiB), "for %zu bytes", size);
  }
}

Test(exports, the_query_and_the_handle_give_one_descriptor_every_time) {
  const Gpu gpu;
  const Gpu other;
  const auto memory = gpu.alloc(3 * kMiB);
  const int fd = export_fd(gpu, memory.get());
  const Handle handle(other, memory.get() + 100);
  cr_expect(handle.fd == fd && handle.offset == 0 && export_fd(other, memory.get() + 100) == fd);
}

Test(exports, a_free_closes_the_descriptor_from_23_17) {
  const Gpu gpu;
  auto memory = gpu.alloc(kLarge);
  const int fd = export_fd(gpu, memory.get());
  memory.reset();
  cr_expect_eq(is_open(fd), release() < 2317);
}

Test(exports, a_deferred_free_leaves_the_descriptor_open) {
  need_release(2317, "deferred free");
  const Gpu gpu;
  auto memory = gpu.alloc(kLarge);
  const int fd = export_fd(gpu, memory.get());
  free_deferred(gpu, std::move(memory));
  cr_expect(is_open(fd));
}

Test(exports, a_free_misses_a_handle_of_an_interior_pointer) {
  const Gpu gpu;
  auto memory = gpu.alloc(kLarge);
  const Handle handle(gpu, memory.get() + 100);
  memory.reset();
  cr_expect(is_open(handle.fd));
}

Test(exports, the_last_put_closes_the_descriptor, .init = need_put) {
  const Gpu gpu;
  const auto memory = gpu.alloc(3 * kMiB);
  const Handle first(gpu, memory.get());
  const Handle second(gpu, memory.get());
  cr_expect(first.put() == 0 && is_open(first.fd));
  cr_expect(second.put() == 0 && !is_open(first.fd));
}

Test(exports, a_put_leaves_the_descriptor_of_the_applications_query, .init = need_put) {
  const Gpu gpu;
  const auto memory = gpu.alloc(3 * kMiB);
  const int fd = export_fd(gpu, memory.get());
  cr_expect(Handle(gpu, memory.get()).put() == 0 && is_open(fd));
}

Test(exports, a_duplicate_keeps_freed_memory) {
  const Gpu gpu;
  auto memory = gpu.alloc(kLarge, Kind::exportable);
  gpu.upload(memory.get(), pattern(100, 1));
  const xe::UniqueFd kept(dup(export_fd(gpu, memory.get())));
  memory.reset();
  cr_expect(View(kept.get()).shows(pattern(100, 1)));
}

Test(exports, shared_usm_has_a_handle_but_refuses_the_query) {
  const Gpu gpu;
  const auto memory = gpu.alloc(3 * kMiB, Kind::shared);
  cr_expect_throw(export_fd(gpu, memory.get()), std::runtime_error);
  cr_expect(is_open(Handle(gpu, memory.get()).fd));
}

Test(exports, a_card_of_two_tiles_exports_half_of_what_it_splits) {
  with("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE");
  const Gpu gpu;
  uint32_t tiles = 0;
  ZE_APP_CALL(zeDeviceGetSubDevices, gpu.device(), &tiles, nullptr);
  if (tiles != 2) cr_skip_test("this card has one tile");
  const auto exported = [](const Gpu& owner, size_t size) {
    return size_of_dmabuf(export_fd(owner, owner.alloc(size).get()));
  };
  cr_expect_eq(exported(gpu, 64 * kKiB), 64 * kKiB);
  cr_expect_eq(exported(gpu, 100 * kKiB), 64 * kKiB);
  cr_expect_eq(exported(gpu, 4 * kMiB), 2 * kMiB);
  ze_device_handle_t both[2] = {};
  ZE_APP_CALL(zeDeviceGetSubDevices, gpu.device(), &tiles, both);
  cr_expect_eq(exported(Gpu(both[1]), 4 * kMiB), 4 * kMiB, "one tile's memory is not split");
}
