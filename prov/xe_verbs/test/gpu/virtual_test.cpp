// Ranges made with zeVirtualMemMap.
#include "gpu/level_zero.hpp"
#include "support.hpp"

using namespace xe;
using namespace xe::gpu;
using namespace xe::gpu::test;

namespace {

constexpr size_t kPiece = 2 * kMiB;

// The validation layer of Debian 12's loader wrongly refuses to reserve at no given address.
void use_driver(const std::string& variables = "") {
  use_machine("ZE_ENABLE_PARAMETER_VALIDATION=0 " + variables);
}

// Four pieces of address space: a whole physical object, the second half of one, a whole one, and
// a hole.
struct Mapped {
  Mapped() {
    range.map(0, kPiece, first);
    range.map(kPiece, kPiece, halved, kPiece);
    range.map(2 * kPiece, kPiece, last);
    gpu.upload(range.data(), data);
  }

  const Data data = pattern(3 * kPiece, 1);
  const ze_app::Gpu gpu;
  const ze_app::PhysicalMemory first{gpu, kPiece};
  const ze_app::PhysicalMemory halved{gpu, 2 * kPiece};
  const ze_app::PhysicalMemory last{gpu, kPiece};
  ze_app::VirtualRange range{gpu, 4 * kPiece};
};

}  // namespace

TestSuite(virtual_memory, .timeout = 120);

Test(virtual_memory, is_device_memory_where_the_driver_gives_it_no_type) {
  use_driver("XE_SIM_RELEASE=25.18");
  const Mapped mapped;
  cr_expect(must(classify(mapped.range.data())).kind == Kind::device);
  const Span span = must(query_pointer(mapped.range.data(), mapped.data.size()));
  cr_assert(span.kind == Kind::device);
  cr_expect(read(span) == mapped.data);
}

Test(virtual_memory, exports_whole_mappings_and_copies_the_others) {
  use_driver("XE_SIM_RELEASE=26.31");
  const Mapped mapped;
  const Span all = must(query_pointer(mapped.range.data() + 10, mapped.data.size() - 10));
  expect_phrase(cause_of(all.allocation->dmabuf()), "several mappings");
  // Debian 12's loader lacks it; loader.suite runs this under one that has it.
  const bool can_put = level_zero.zeMemPutIpcHandle != nullptr;
  for (size_t offset = 10, piece = 0; piece < 3; offset = ++piece * kPiece) {
    const Span span = first_mapping(all.part(offset - 10, mapped.data.size() - offset));
    cr_assert_eq(offset + span.size, (piece + 1) * kPiece);
    const Data expected(&mapped.data[offset], mapped.data.data() + offset + span.size);
    cr_expect(read(span) == expected);
    if (can_put && piece != 1) {
      cr_expect(read_dmabuf(span) == expected);
    } else {
      expect_phrase(cause_of(span.allocation->dmabuf()),
                    can_put ? "only part" : "zeMemPutIpcHandle");
    }
  }
}

Test(virtual_memory, a_copy_between_ranges_whose_pieces_differ_stays_on_the_device) {
  use_driver();
  const Mapped from;
  const Mapped to;
  constexpr size_t kSize = 2 * kPiece;
  const Span source = must(query_pointer(from.range.data() + 1000, kSize));
  const Span target = must(query_pointer(to.range.data() + kMiB, kSize));
  sim().reset();
  must(copy(target, source));
  cr_expect_eq(ze_app::bytes_through_host(), 0);
  Data expected = to.data;
  std::copy_n(&from.data[1000], kSize, &expected[kMiB]);
  cr_expect(to.gpu.download(to.range.data(), expected.size()) == expected);
}

Test(virtual_memory, a_mapping_with_an_allocations_id_does_not_hide_that_allocation) {
  use_driver("XE_SIM_RELEASE=24.13");
  const ze_app::Gpu gpu;
  const ze_app::PhysicalMemory physical(gpu, kPiece);
  ze_app::VirtualRange range(gpu, kPiece);
  const auto memory = gpu.alloc(kPiece);
  range.map(0, kPiece, physical);
  cr_assert_eq(ze_app::properties_of(gpu, memory.get()).id,
               ze_app::properties_of(gpu, range.data()).id);
  for (uint8_t* address : {range.data(), memory.get(), range.data()}) {
    gpu.upload(address, pattern(1000, address == range.data()));
    cr_expect(read(must(query_pointer(address, 1000))) == pattern(1000, address == range.data()));
  }
}

Test(virtual_memory, a_range_that_reaches_a_hole_is_refused) {
  use_driver();
  Mapped mapped;
  uint8_t* start = mapped.range.data();
  must(query_pointer(start, 3 * kPiece));
  expect_phrase(cause_of(query_pointer(start, 3 * kPiece + 1)), "no device memory is mapped");
  cr_expect(!query_pointer(start + 1, SIZE_MAX));
  mapped.range.unmap(kPiece, kPiece);
  const auto across = query_pointer(start, 3 * kPiece);
  cr_expect(!across && across.error().code == FI_EFAULT);
}
