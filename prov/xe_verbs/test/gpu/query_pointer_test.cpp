// Classification, export and CPU mappings.
#include <fcntl.h>
#include <sys/mman.h>

#include <thread>

#include "support.hpp"
#include "util/mapping.hpp"

using namespace xe;
using namespace xe::gpu;
using namespace xe::gpu::test;

TestSuite(query_pointer, .timeout = 120);

ParameterizedTestParameters(query_pointer, an_export_holds_the_uncompressed_bytes) {
  return each_variant();
}
ParameterizedTest(const size_t* index, query_pointer, an_export_holds_the_uncompressed_bytes) {
  const Variant& variant = kVariants[*index];
  use_machine(variant.variables);
  const ze_app::Gpu gpu;
  std::vector<ze_app::Memory> live;  // So that later allocations lie deep in their pools.
  for (const auto kind : {ze_app::Kind::device, ze_app::Kind::exportable}) {
    for (const size_t size : {5000UL, 5000UL, 70000UL, 70000UL, kMiB, 3 * kMiB}) {
      uint8_t* memory = live.emplace_back(gpu.alloc(size, kind)).get();
      const Data data = pattern(size, live.size());
      gpu.upload(memory, data);
      const Span span = must(query_pointer(memory + 100, size - 100));
      const Data tail(data.begin() + 100, data.end());
      cr_assert(span.kind == Kind::device && span.allocation->device() == devices()[0]);
      cr_assert(read(span) == tail, "%s", variant.variables);

      const auto dmabuf = span.allocation->dmabuf();
      const char* refusal = size > 2 * kMiB ? variant.large_refusal : variant.small_refusal;
      if (kind != ze_app::Kind::device) refusal = variant.exportable_exports ? nullptr : refusal;
      const bool expected = refusal == nullptr;
      cr_assert_eq(dmabuf.has_value(), expected, "%s, %zu bytes: %s", variant.variables, size,
                   cause_of(dmabuf).c_str());
      Data mapped(64);
      cr_assert_eq(read_mapped(mapped.data(), span.part(0, 64)), expected);
      if (expected) {
        cr_assert(read_dmabuf(span) == tail, "%s, %zu bytes", variant.variables, size);
        cr_assert(std::equal(mapped.begin(), mapped.end(), tail.begin()));
      } else {
        expect_phrase(cause_of(dmabuf), refusal);
      }
    }
  }
}

ParameterizedTestParameters(query_pointer, our_own_memory_always_exports) { return each_variant(); }
ParameterizedTest(const size_t* index, query_pointer, our_own_memory_always_exports) {
  use_machine(kVariants[*index].variables);
  must(allocate_exportable(*devices()[0], 1));
  const size_t descriptors = open_descriptors();
  for (const size_t size : {100UL, 70000UL, 3 * kMiB, 100UL, 70000UL, 3 * kMiB}) {
    const Buffer buffer = must(allocate_exportable(*devices()[0], size));
    write(*buffer, pattern(size, 7));
    cr_assert(read_dmabuf(*buffer) == pattern(size, 7));
    cr_assert(must(query_pointer(buffer->address + 1, size - 1)).allocation == buffer->allocation);
  }
  cr_expect_eq(counts().live_allocations, 0);
  // The driver keeps memory for recycling, and the simulated one a descriptor with each.
  cr_expect_leq(open_descriptors(), descriptors + 2);
}

ParameterizedTestParameters(query_pointer, a_warm_lookup_is_one_query) { return each_variant(); }
ParameterizedTest(const size_t* index, query_pointer, a_warm_lookup_is_one_query) {
  use_machine(kVariants[*index].variables);
  const ze_app::Gpu gpu;
  const auto memory = gpu.alloc(kMiB);
  const Span held =
      must(query_pointer(memory.get(), 8));  // Or the async thread might query it too.
  const DeviceAllocation* allocation = held.allocation.get();
  const uint64_t exports = read_counter(Counter::exports);
  sim().reset();
  for (size_t i = 0; i < 1000; ++i) {
    cr_assert(must(query_pointer(memory.get() + i * 1000, 1000)).allocation.get() == allocation);
  }
  cr_expect_eq(counts().calls, 1000);
  cr_expect_eq(read_counter(Counter::exports), exports);
}

Test(query_pointer, tells_the_kinds_apart_on_any_thread_and_for_any_context) {
  use_machine();
  int plain = 0;
  cr_assert(must(query_pointer(&plain, sizeof plain)).kind ==
            Kind::host);  // Before the application.
  const ze_app::Gpu first;
  const ze_app::Gpu last(3);
  const auto host = first.alloc(100, ze_app::Kind::host);
  const auto shared = last.alloc(100, ze_app::Kind::shared);
  const auto device = last.alloc(100);
  std::array<Span, 3> spans;
  std::thread([&] {
    spans = {must(query_pointer(host.get(), 100)), must(query_pointer(shared.get(), 100)),
             must(query_pointer(device.get(), 100))};
  }).join();
  cr_expect(spans[0].kind == Kind::host_usm && spans[0].allocation == nullptr);
  cr_expect(spans[1].kind == Kind::shared_usm && spans[1].allocation->device() == devices()[3]);
  expect_phrase(cause_of(spans[1].allocation->dmabuf()), "shared USM");
  cr_expect(spans[2].kind == Kind::device && spans[2].allocation->device() == devices()[3]);
  cr_expect(must(classify(device.get())).device == device_of_handle(last.device()));
  cr_expect(must(query_pointer(nullptr, 0)).on_host());
}

Test(query_pointer, describes_the_devices) {
  use_machine("XE_SIM_PCI=0000:3a:00.0,0001:9a:00.0");
  cr_assert_eq(devices().size(), 4);
  cr_expect(devices()[1]->info().pci_address == "0000:3a:00.0");
  cr_expect(devices()[2]->info().pci_address == "0001:9a:00.0");
  for (Device* device : devices()) {
    cr_expect(device_of_uuid(device->info().uuid) == device);
    cr_expect(device->info().fp64 && !device->info().may_compress);
  }
}

Test(query_pointer, without_a_gpu_everything_is_host_memory) {
  for (const char* machine : {"XE_SIM_DEVICES=0", "ZE_ENABLE_ALT_DRIVERS=/nonexistent.so"}) {
    Child child([&](Pipe& pipe) {
      use_machine(machine);
      const Buffer pinned = must(allocate_pinned(100));
      pipe.send(!present() && !absence_reason().empty() &&
                must(query_pointer(pinned->address, 100)).kind == Kind::host);
    });
    cr_expect(child.pipe.receive<bool>(), "%s", machine);
  }
}

Test(query_pointer, refuses_a_range_that_overruns_its_allocation) {
  use_machine();
  const ze_app::Gpu gpu;
  const auto memory = gpu.alloc(2 * kMiB);
  for (const char* state : {"cold", "warm"}) {
    const auto overrun = query_pointer(memory.get() + kMiB, kMiB + 1);
    cr_assert(!overrun && overrun.error().code == FI_EFAULT, "%s", state);
    cr_assert(!query_pointer(memory.get() + 1, SIZE_MAX), "%s", state);
    cr_assert(query_pointer(memory.get() + kMiB, kMiB), "%s", state);
  }
}

Test(query_pointer, recycled_memory_may_come_back_larger) {
  use_machine("XE_SIM_PROFILE=battlemage XE_SIM_COMPRESSION=0");
  const ze_app::Gpu gpu;
  const uint8_t* address = nullptr;
  for (const size_t size : {4 * kMiB - 5000, 4 * kMiB - 60000, 4 * kMiB}) {
    const auto memory = gpu.alloc(size);
    cr_assert(address == nullptr || memory.get() == address, "the driver did not recycle");
    address = memory.get();
    gpu.upload(memory.get(), pattern(size, size));
    cr_assert(read_dmabuf(must(query_pointer(address, size))) == pattern(size, size));
  }
}

Test(query_pointer, an_allocation_split_over_tiles_is_copied_not_exported) {
  use_machine("ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE");
  const ze_app::Gpu card;
  constexpr size_t kSize = 8 * kMiB;
  const auto memory = card.alloc(kSize);
  card.upload(memory.get(), pattern(kSize, 1));
  const Span span = must(query_pointer(memory.get(), kSize));
  expect_phrase(cause_of(span.allocation->dmabuf()), "split");

  const Buffer bounce = must(allocate_exportable(*span.allocation->device(), kSize));
  sim().reset();
  must(copy(*bounce, span));
  cr_expect_eq(ze_app::bytes_through_host(), 0);
  cr_expect(read_dmabuf(*bounce) == pattern(kSize, 1));
}

ParameterizedTestParameters(query_pointer, leaves_the_drivers_descriptor_alone) {
  return each_variant();
}
ParameterizedTest(const size_t* index, query_pointer, leaves_the_drivers_descriptor_alone) {
  use_machine(std::string(kVariants[*index].variables) + " FI_XE_VERBS_CACHE_ENTRIES=0");
  const ze_app::Gpu gpu;
  auto memory = gpu.alloc(3 * kMiB, ze_app::Kind::exportable);
  gpu.upload(memory.get(), pattern(1000, 1));
  const std::weak_ptr<DeviceAllocation> first = must(query_pointer(memory.get(), 1000)).allocation;
  const auto other = gpu.alloc(3 * kMiB);
  must(query_pointer(other.get(), 1));
  cr_assert(first.expired());

  // These take any number that was wrongly closed; the driver would then export or close them.
  std::array<UniqueFd, 8> files;
  for (UniqueFd& file : files) file = UniqueFd(::open("/dev/zero", O_RDONLY | O_CLOEXEC));
  const Span again = must(query_pointer(memory.get(), 1000));
  memory.reset();
  if (kVariants[*index].exportable_exports) cr_expect(read_dmabuf(again) == pattern(1000, 1));
  for (const UniqueFd& file : files) {
    char zero = 1;
    cr_expect(::read(file.get(), &zero, 1) == 1 && zero == 0);
  }
}

Test(query_pointer, mapped_writes_reach_the_gpu_with_no_driver_call) {
  use_machine();
  const ze_app::Gpu gpu;
  const auto memory = gpu.alloc(4096);
  const Span span = must(query_pointer(memory.get() + 3, 200));
  sim().reset();
  cr_assert(write_mapped(span, pattern(200, 2).data()));
  cr_expect_eq(counts().calls, 0);
  cr_expect(gpu.download(memory.get() + 3, 200) == pattern(200, 2));
}

Test(query_pointer, an_integrated_gpus_memory_is_not_mapped) {
  use_machine("XE_SIM_INTEGRATED=0");
  const Buffer buffer = must(allocate_exportable(*devices()[0], 100));
  Data data(100);
  cr_expect(!write_mapped(*buffer, data.data()) && !read_mapped(data.data(), *buffer));
  expect_phrase(cause_of(map_alias(*buffer)), "integrated");
}

Test(query_pointer, the_chunks_of_a_pool_share_one_entry_and_are_never_exported) {
  use_machine("XE_SIM_POOLING=1");
  const ze_app::Gpu gpu;
  const std::array chunks{gpu.alloc(5000), gpu.alloc(5000), gpu.alloc(5000)};
  const Span middle = must(query_pointer(chunks[1].get(), 5000));
  expect_phrase(cause_of(middle.allocation->dmabuf()), "pools");
  cr_expect_eq(counts().exports, 0);
  sim().reset();
  for (const auto& chunk : chunks)
    cr_expect(must(query_pointer(chunk.get(), 5000)).allocation == middle.allocation);
  cr_expect_eq(counts().calls, chunks.size());
}

Test(query_pointer, the_user_can_turn_mappings_off) {
  use_machine("FI_XE_VERBS_CPU_MAPPING=off");
  const Buffer buffer = must(allocate_exportable(*devices()[0], 100));
  Data data(100);
  cr_expect(!write_mapped(*buffer, data.data()) && !read_mapped(data.data(), *buffer));
  expect_phrase(cause_of(map_alias(*buffer)), "FI_XE_VERBS_CPU_MAPPING");
}

Test(query_pointer, an_alias_stands_for_its_memory_until_it_is_unmapped) {
  use_machine();
  Buffer buffer = must(allocate_exportable(*devices()[1], 2 * kMiB));
  std::byte* alias = must(map_alias(buffer->part(4096, 100)));
  {
    const Span behind = must(query_pointer(alias + 5, 50));
    cr_expect(behind.address == buffer->address + 4101 && behind.allocation == buffer->allocation);
    cr_expect(must(classify(alias)).device == devices()[1]);
    cr_expect(!query_pointer(alias, 2 * kMiB));
  }
  buffer.reset();
  cr_assert(::mmap(alias, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1,
                   0) == alias);
  cr_expect(must(query_pointer(alias, 100)).kind == Kind::host);
}

Test(query_pointer, adopts_a_dmabuf_with_or_without_a_gpu) {
  for (const char* machine : {"XE_SIM_DEVICES=2", "XE_SIM_DEVICES=0"}) {
    Child child([&](Pipe& pipe) {
      use_machine(machine);
      auto* base = reinterpret_cast<std::byte*>(0xff11'0000'0000'0000);
      UniqueFd fd = must(create_segment("dmabuf", 65536));
      const bool refused = !adopt_dmabuf(fd.get(), base, 65000, 1000);
      const Span span = must(adopt_dmabuf(fd.get(), base, 5000, 1000));
      fd = UniqueFd();
      write(span, pattern(1000, 3));
      pipe.send(refused && span.address == base + 5000 && read_dmabuf(span) == pattern(1000, 3) &&
                read(span) == pattern(1000, 3));
    });
    cr_expect(child.pipe.receive<bool>(), "%s", machine);
  }
}

// libfabric's own recipe takes the allocation for the start of the dma-buf, which in a pool it is
// not.
Test(query_pointer, an_adopted_dmabuf_that_level_zero_knows_gives_the_allocations_bytes) {
  use_machine("XE_SIM_POOLING=1");
  const ze_app::Gpu gpu;
  const std::array memory{gpu.alloc(5000), gpu.alloc(5000)};
  for (const auto& chunk : memory) gpu.upload(chunk.get(), pattern(5000, &chunk - memory.data()));
  const int pool = ze_app::export_fd(gpu, memory[1].get());
  for (size_t i = 0; i < memory.size(); ++i) {
    const Span span = must(adopt_dmabuf(pool, memory[i].get(), 0, 5000));
    cr_expect(!span.allocation->dmabuf() && read(span) == pattern(5000, i));
  }
}
