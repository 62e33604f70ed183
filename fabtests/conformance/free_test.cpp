// zexMemFreeRegisterCallbackExt, the only notice of a free that a library can get.
#include "support.hpp"

TestSuite(free_callback, .timeout = 60);

Test(free_callback, it_is_called_once_by_a_free_in_any_context) {
  FreeCounter counter;
  const Gpu gpu;
  const Gpu other;
  auto memory = gpu.alloc(4 * kMiB);
  counter.watch(other, memory.get() + 100);
  memory.reset();
  cr_expect_eq(counter.calls, 1);
  gpu.alloc(4 * kMiB).reset();
  cr_expect_eq(counter.calls, 1);
}

Test(free_callback, a_second_one_replaces_the_first) {
  FreeCounter first;
  FreeCounter second;
  const Gpu gpu;
  auto memory = gpu.alloc(4 * kMiB);
  first.watch(gpu, memory.get());
  second.watch(gpu, memory.get());
  memory.reset();
  cr_expect(first.calls == 0 && second.calls == 1);
}

Test(free_callback, a_deferred_free_skips_it) {
  FreeCounter counter;
  const Gpu gpu;
  auto memory = gpu.alloc(4 * kMiB);
  counter.watch(gpu, memory.get());
  free_deferred(gpu, std::move(memory));
  cr_expect_eq(counter.calls, 0);
  gpu.alloc(4 * kMiB).reset();
  cr_expect_eq(counter.calls, is_battlemage() ? 1 : 0, "recycled memory keeps it");
}

Test(free_callback, any_chunk_of_the_pool_uses_it_up, .init = need_battlemage) {
  FreeCounter counter;
  const Gpu gpu;
  auto watched = gpu.alloc(100);
  counter.watch(gpu, watched.get());
  gpu.alloc(100).reset();
  cr_expect_eq(counter.calls, 1);
  watched.reset();
  cr_expect_eq(counter.calls, 1);
}

Test(free_callback, virtual_memory_accepts_it_and_never_calls_it) {
  need_release(2540, "free callback");
  FreeCounter counter;
  const Gpu gpu;
  {
    const PhysicalMemory physical(gpu, 2 * kMiB);
    VirtualRange range(gpu, 2 * kMiB);
    range.map(0, 2 * kMiB, physical);
    counter.watch(gpu, range.data());
  }
  cr_expect_eq(counter.calls, 0);
}
