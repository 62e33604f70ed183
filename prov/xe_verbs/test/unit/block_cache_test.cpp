#include "util/block_cache.hpp"

#include <criterion/criterion.h>

#include <cstring>
#include <vector>

#include "common/bytes.hpp"

using namespace xe;

namespace {

struct Counted final : std::pmr::memory_resource {
  void* do_allocate(size_t bytes, size_t alignment) override {
    ++allocations;
    held += bytes;
    return std::pmr::new_delete_resource()->allocate(bytes, alignment);
  }
  void do_deallocate(void* block, size_t bytes, size_t alignment) override {
    held -= bytes;
    std::pmr::new_delete_resource()->deallocate(block, bytes, alignment);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  size_t allocations = 0;
  size_t held = 0;
};

// Holds so many blocks at once, and checks that none overlaps another.
void burst(BlockCache& cache, int count, size_t size, size_t alignment = 8) {
  std::vector<uint8_t*> blocks;
  for (int i = 0; i < count; ++i) {
    blocks.push_back(static_cast<uint8_t*>(cache.allocate(size, alignment)));
    cr_assert_eq(reinterpret_cast<uintptr_t>(blocks[i]) % alignment, 0);
    std::memset(blocks[i], i, size);
  }
  for (int i = 0; i < count; ++i) {
    cr_assert(blocks[i][0] == i && blocks[i][size - 1] == i);
    cache.deallocate(blocks[i], size, alignment);
  }
}

}  // namespace

Test(block_cache, a_repeated_burst_allocates_nothing) {
  Counted upstream;
  BlockCache cache(kMiB, upstream);
  for (size_t less = 0; less < 4 * kKiB; less += 1000) burst(cache, 32, 32 * kKiB - less);
  cr_expect_eq(upstream.allocations, 32);
  burst(cache, 1, 32 * kKiB, 4 * kKiB);
  cr_expect_eq(upstream.allocations, 33);
}

Test(block_cache, keeps_only_its_limit_of_the_latest_blocks) {
  Counted upstream;
  {
    BlockCache cache(kMiB, upstream);
    burst(cache, 100, 32 * kKiB);
    cr_expect_eq(upstream.held, kMiB);
    burst(cache, 128, 8 * kKiB);
    burst(cache, 128, 8 * kKiB);
    cr_expect(upstream.allocations == 228 && upstream.held == kMiB);
  }
  cr_expect_eq(upstream.held, 0);
}
