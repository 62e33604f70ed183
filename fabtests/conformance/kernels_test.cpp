// Kernels, on memory that another context allocated.
#include "support.hpp"
#include "test/widen.hpp"

TestSuite(kernels, .timeout = 120);

Test(kernels, an_argument_may_be_an_interior_pointer_of_another_context) {
  const Gpu gpu;
  const Gpu other;
  const auto from = filled(other, kCount, 1);
  const auto to = other.alloc(4 * kCount + 16);
  widen(gpu, gpu.list(), to.get() + 16, from.get());
  cr_expect(other.download<int32_t>(to.get() + 16, kCount) == widened());
}

Test(kernels, a_kernel_crosses_mappings) {
  need_release(2305, "virtual memory");
  const Gpu gpu;
  const Gpu other;
  const auto from = filled(other, kCount, 1);
  const PhysicalMemory first(other, 2 * kMiB);
  const PhysicalMemory second(other, 2 * kMiB);
  VirtualRange range(other, 4 * kMiB);
  range.map(0, 2 * kMiB, first);
  range.map(2 * kMiB, 2 * kMiB, second);
  uint8_t* to = range.data() + 2 * kMiB - kKiB;
  widen(gpu, gpu.list(), to, from.get());
  cr_expect(other.download<int32_t>(to, kCount) == widened());
}
