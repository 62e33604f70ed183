// The cache of exports: right under frees, within its limits, and empty when idle.
#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <thread>

#include "gpu/level_zero.hpp"
#include "support.hpp"

using namespace xe;
using namespace xe::gpu;
using namespace xe::gpu::test;

namespace {

// Stands for a NIC registration: it lives as long as the DeviceAllocation.
std::weak_ptr<void> watch(const Span& span) {
  static constinit char key = 0;
  return must(span.allocation->attachment(&key, [] { return std::make_shared<int>(); }));
}

size_t count_alive(const std::vector<std::weak_ptr<void>>& watched) {
  return std::count_if(watched.begin(), watched.end(), [](auto& w) { return !w.expired(); });
}

}  // namespace

TestSuite(cache, .timeout = 180);

// The model knows only what each live allocation holds.
ParameterizedTestParameters(cache, agrees_with_a_model) { return each_variant(); }
ParameterizedTest(const size_t* index, cache, agrees_with_a_model) {
  use_machine(std::string(kVariants[*index].variables) +
              " FI_XE_VERBS_CACHE_ENTRIES=3 FI_XE_VERBS_CACHE_IDLE=20ms");
  const ze_app::Gpu gpu;
  struct Live {
    ze_app::Memory memory;
    size_t offset = 0;  // Of `data`, which ends the allocation.
    Data data;
    Span held;
  };
  std::array<Live, 8> model;
  std::mt19937 random(*index + 1);
  for (uint32_t step = 0; step < 400; ++step) {
    Live& live = model[random() % model.size()];
    if (!live.memory || random() % 3 == 0) {
      live = {};
      const size_t size = std::array{600UL, 40000UL, 2 * kMiB + 1}[random() % 3] + random() % 9000;
      live.memory = gpu.alloc(size, random() % 4 ? ze_app::Kind::device : ze_app::Kind::exportable);
      live.offset = size - 512;
      live.data = pattern(512, step);
      gpu.upload(live.memory.get() + live.offset, live.data);
    }
    const Span span = must(query_pointer(live.memory.get() + live.offset, live.data.size()));
    cr_assert(!live.held.allocation || live.held.allocation == span.allocation,
              "evicted in use at %u", step);
    cr_assert((span.allocation->dmabuf() ? read_dmabuf(span) : read(span)) == live.data,
              "%s, step %u", kVariants[*index].variables, step);
    live.data = pattern(512, ~step);
    if (!write_mapped(span, live.data.data())) write(span, live.data);
    cr_assert(gpu.download(span.address, span.size) == live.data, "step %u", step);
    live.held = random() % 2 ? span : Span{};
  }
}

ParameterizedTestParameters(cache, descriptors_and_mappings_plateau) { return each_variant(); }
ParameterizedTest(const size_t* index, cache, descriptors_and_mappings_plateau) {
  use_machine(std::string(kVariants[*index].variables) + " FI_XE_VERBS_CACHE_ENTRIES=4");
  const ze_app::Gpu gpu;
  std::vector<std::weak_ptr<void>> watched;
  std::deque<ze_app::Memory> live;
  size_t early = 0;
  for (int round = 0; round < 200; ++round) {
    live.push_back(gpu.alloc(3 * kMiB, ze_app::Kind::exportable));
    if (live.size() > 8) live.pop_front();
    const Span span = must(query_pointer(live.back().get(), 8));
    write_mapped(span, "8 bytes");
    watched.push_back(watch(span));
    if (round == 30) early = open_descriptors();
  }
  cr_expect_leq(open_descriptors(), early);
  cr_expect_leq(count_alive(watched), 5);
}

// Without zeMemPutIpcHandle the driver keeps one descriptor for each allocation, until its free.
Test(cache, live_allocations_hold_no_descriptor_that_could_be_returned) {
  use_machine("FI_XE_VERBS_CACHE_ENTRIES=4");
  const ze_app::Gpu gpu;
  std::vector<ze_app::Memory> live(50);
  for (auto& memory : live) memory = gpu.alloc(kMiB);
  must(query_pointer(live[0].get(), 1));
  const size_t before = open_descriptors();
  for (const auto& memory : live) must(must(query_pointer(memory.get(), 1)).allocation->dmabuf());
  const size_t drivers = level_zero.zeMemPutIpcHandle != nullptr ? 0 : live.size();
  cr_expect_leq(open_descriptors(), before + 4 + drivers);
}

Test(cache, keeps_the_most_recently_used_within_its_bytes) {
  use_machine("FI_XE_VERBS_DEVICE_CACHE_SIZE=8M FI_XE_VERBS_CACHE_IDLE=10m");
  const ze_app::Gpu gpu;
  std::vector<ze_app::Memory> live;
  std::vector<std::weak_ptr<void>> watched;
  for (int round = 0; round < 10; ++round) {
    live.push_back(gpu.alloc(2 * kMiB));
    watched.push_back(watch(must(query_pointer(live.back().get(), 8))));
    must(query_pointer(live.front().get(), 8));
  }
  cr_expect_leq(count_alive(watched), 5);
  cr_expect(!watched[0].expired() && watched[1].expired() && !watched[9].expired());
}

Test(cache, more_may_be_in_use_than_it_holds_and_all_expires_afterwards) {
  use_machine("FI_XE_VERBS_CACHE_ENTRIES=2 FI_XE_VERBS_CACHE_IDLE=30ms");
  const ze_app::Gpu gpu;
  std::vector<ze_app::Memory> live;
  std::vector<Span> spans;
  std::vector<std::weak_ptr<void>> watched;
  const auto add = [&] {
    live.push_back(gpu.alloc(kMiB));
    watched.push_back(watch(spans.emplace_back(must(query_pointer(live.back().get(), kMiB)))));
  };
  add();
  spans.clear();
  live.clear();
  cr_assert(eventually([&] { return count_alive(watched) == 0; }));
  const size_t descriptors = open_descriptors();

  for (int i = 0; i < 20; ++i) add();
  const auto unused = gpu.alloc(kMiB);
  const auto canary = watch(must(query_pointer(unused.get(), 1)));
  cr_assert(eventually([&] { return canary.expired(); }));
  for (const Span& span : spans)
    cr_assert(must(query_pointer(span.address, 1)).allocation == span.allocation);

  spans.clear();
  live.clear();
  cr_expect(eventually([&] { return count_alive(watched) == 0; }));
  // The one allocation left has the simulated driver's descriptor, and the exported one.
  cr_expect(eventually([&] { return open_descriptors() <= descriptors + 2; }));
}

Test(cache, keeps_a_registration_through_a_long_step_until_its_memory_is_freed) {
  if (!xe::test::is_full_run()) cr_skip_test("needs --full");
  use_machine("XE_SIM_PROFILE=max");
  const ze_app::Gpu gpu;
  ze_app::Memory memory = gpu.alloc(kMiB, ze_app::Kind::exportable);
  const auto registration = watch(must(query_pointer(memory.get(), kMiB)));
  std::this_thread::sleep_for(std::chrono::seconds(12));
  cr_assert(!registration.expired());
  memory.reset();
  cr_assert(eventually([&] { return registration.expired(); }));
}

Test(cache, lets_go_of_freed_memory_when_its_address_returns) {
  use_machine("FI_XE_VERBS_CACHE_IDLE=10m");
  const ze_app::Gpu gpu;
  auto memory = gpu.alloc(4 * kMiB);
  const uint8_t* address = memory.get();
  const auto stale = watch(must(query_pointer(address, 1)));
  memory.reset();
  memory = gpu.alloc(4 * kMiB);
  cr_assert(memory.get() == address);
  gpu.upload(memory.get(), pattern(100, 9));
  cr_expect(read_dmabuf(must(query_pointer(address, 100))) == pattern(100, 9));
  cr_expect(stale.expired());
}

Test(cache, gives_up_idle_descriptors_when_they_run_out) {
  use_machine("XE_SIM_EXPORT_FD=caller");
  const ze_app::Gpu gpu;
  std::vector<ze_app::Memory> live(40);
  for (auto& memory : live) memory = gpu.alloc(kMiB);
  must(query_pointer(live[0].get(), 1));
  limit_descriptors(open_descriptors() + 10);
  for (const auto& memory : live) must(must(query_pointer(memory.get(), 1)).allocation->dmabuf());

  std::vector<Span> held;
  held.reserve(live.size());
  for (const auto& memory : live) held.push_back(must(query_pointer(memory.get(), 1)));
  expect_phrase(cause_of(held.back().allocation->dmabuf()), "ulimit -n");
  held.clear();
  cr_expect(must(query_pointer(live.back().get(), 1)).allocation->dmabuf());
}

Test(cache, a_failed_attachment_is_not_remembered) {
  use_machine();
  const Buffer buffer = must(allocate_exportable(*devices()[0], 100));
  int attempts = 0;
  const auto attach = [&]() -> Result<std::shared_ptr<void>> {
    if (++attempts == 1) return fail(FI_ENOMEM, "refused");
    return std::make_shared<int>();
  };
  cr_expect(!buffer->allocation->attachment(&attempts, attach));
  for (int i = 0; i < 3; ++i) cr_expect(buffer->allocation->attachment(&attempts, attach));
  cr_expect_eq(attempts, 2);
}
