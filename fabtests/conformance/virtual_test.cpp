// Physical memory mapped into reserved addresses.
#include "support.hpp"

namespace {

constexpr size_t kPiece = 2 * kMiB;

void need_virtual_memory() { need_release(2305, "virtual memory"); }
void need_offsets() { need_release(2627, "physical offsets"); }

// Two mappings side by side, and a hole after them.
struct Pair {
  Pair() {
    range.map(0, kPiece, first);
    range.map(kPiece, kPiece, second);
  }

  uint8_t* at(size_t offset) const { return range.data() + offset; }

  Gpu gpu;
  PhysicalMemory first{gpu, kPiece};
  PhysicalMemory second{gpu, kPiece};
  VirtualRange range{gpu, 3 * kPiece};
};

// The second half of one physical object.
struct Half {
  Half() { range.map(0, kPiece, physical, kPiece); }

  Gpu gpu;
  PhysicalMemory physical{gpu, 2 * kPiece};
  VirtualRange range{gpu, kPiece};
};

std::optional<size_t> reservation_size(const Gpu& gpu, const void* pointer) {
  ze_memory_access_attribute_t access{};
  size_t size = 0;
  if (zeVirtualMemGetAccessAttribute(gpu.context(), pointer, 1, &access, &size) != 0) return {};
  return size;
}

}  // namespace

TestSuite(virtual_memory, .timeout = 60);

Test(virtual_memory, it_exists_from_23_05) {
  const Gpu gpu;
  const auto memory = gpu.alloc(3 * kMiB);
  ze_memory_access_attribute_t access{};
  size_t size = 0;
  cr_expect_eq(
      zeVirtualMemGetAccessAttribute(gpu.context(), memory.get(), 1, &access, &size),
      release() < 2305 ? ZE_RESULT_ERROR_UNSUPPORTED_FEATURE : ZE_RESULT_ERROR_INVALID_ARGUMENT,
      "the answer for ordinary memory");
  if (release() < 2305) cr_expect_throw(VirtualRange(gpu, kPiece), std::runtime_error);
  if (release() >= 2305) cr_expect(reservation_size(gpu, VirtualRange(gpu, kPiece).data()));
}

Test(virtual_memory, pages_are_64_kib_or_2_mib, .init = need_virtual_memory) {
  const Gpu gpu;
  for (const size_t size : {size_t{1}, kMiB, 2 * kMiB, 20 * kMiB}) {
    size_t page = 0;
    ZE_APP_CALL(zeVirtualMemQueryPageSize, gpu.context(), gpu.device(), size, &page);
    cr_expect_eq(page, size < 2 * kMiB ? 64 * kKiB : 2 * kMiB);
  }
  cr_expect_throw(PhysicalMemory(gpu, 3 * kMiB), std::runtime_error);
}

Test(virtual_memory, each_mapping_is_an_allocation_to_any_context, .init = need_virtual_memory) {
  const Pair pair;
  const Gpu other;
  cr_expect(range_of(other, pair.at(5)) == Extent(pair.at(0), kPiece));
  cr_expect(range_of(other, pair.at(kPiece + 5)) == Extent(pair.at(kPiece), kPiece));
  cr_expect_neq(id_of(other, pair.at(0)), id_of(other, pair.at(kPiece)));
  cr_expect_eq(device_of(other, pair.at(5)), pair.gpu.device());
  cr_expect_eq(is_known(other, pair.at(5)), release() >= 2531);
  cr_expect(reservation_size(other, pair.at(kPiece + 5)) == 3 * kPiece);
}

Test(virtual_memory, only_the_access_query_knows_a_hole, .init = need_virtual_memory) {
  const Pair pair;
  const uint8_t* hole = pair.at(2 * kPiece);
  cr_expect(!is_known(pair.gpu, hole) && !range_of(pair.gpu, hole) && !device_of(pair.gpu, hole));
  cr_expect(reservation_size(pair.gpu, hole) == 3 * kPiece);
}

Test(virtual_memory, its_addresses_look_like_the_cpus, .init = need_virtual_memory) {
  cr_expect_eq(reinterpret_cast<uintptr_t>(Pair().at(0)) >> 56, 0);
}

Test(virtual_memory, copies_and_fills_cross_mappings, .init = need_virtual_memory) {
  const Pair pair;
  const Bytes bytes = pattern(2000, 1);
  pair.gpu.upload(pair.at(kPiece - 1000), bytes);
  cr_expect(View(export_fd(pair.gpu, pair.at(kPiece))).shows({bytes.begin() + 1000, bytes.end()}));
  cr_expect(pair.gpu.download(pair.at(kPiece - 1000), 2000) == bytes);
  pair.gpu.fill(pair.at(kPiece - 1000), 7, 2000);
  cr_expect(pair.gpu.download(pair.at(kPiece - 1000), 2000) == Bytes(2000, 7));
}

Test(virtual_memory, mapping_again_gives_a_new_id_and_the_old_bytes, .init = need_virtual_memory) {
  Pair pair;
  pair.gpu.upload(pair.at(0), pattern(100, 1));
  const uint64_t id = id_of(pair.gpu, pair.at(0));
  const int fd = export_fd(pair.gpu, pair.at(0));
  pair.range.unmap(0, kPiece);
  cr_expect(!is_known(pair.gpu, pair.at(0)) && !range_of(pair.gpu, pair.at(0)));
  pair.range.map(0, kPiece, pair.first);
  cr_expect_neq(id_of(pair.gpu, pair.at(0)), id);
  cr_expect_eq(export_fd(pair.gpu, pair.at(0)), fd);
  cr_expect(pair.gpu.download(pair.at(0), 100) == pattern(100, 1));
}

Test(virtual_memory, one_object_cannot_be_mapped_twice, .init = need_offsets) {
  Pair pair;
  cr_expect_throw(pair.range.map(2 * kPiece, kPiece, pair.first), std::runtime_error);
}

Test(virtual_memory, one_call_unmaps_all_that_lies_in_its_range, .init = need_offsets) {
  const Pair pair;
  ZE_APP_CALL(zeVirtualMemUnmap, pair.gpu.context(), pair.at(0), 64 * kKiB);
  cr_expect(range_of(pair.gpu, pair.at(0)), "a part of a mapping stays");
  ZE_APP_CALL(zeVirtualMemUnmap, pair.gpu.context(), pair.at(0), 2 * kPiece);
  cr_expect(!range_of(pair.gpu, pair.at(0)) && !range_of(pair.gpu, pair.at(kPiece)));
}

Test(virtual_memory, the_export_is_the_whole_object, .init = need_offsets) {
  const Half half;
  half.gpu.upload(half.range.data(), pattern(100, 1));
  const Handle handle(half.gpu, half.range.data());
  cr_expect_eq(size_of_dmabuf(handle.fd), 2 * kPiece);
  cr_expect(View(handle.fd).shows(pattern(100, 1), kPiece));
  cr_expect_eq(handle.offset, release() > 2631 ? kPiece : 0);
}

Test(virtual_memory, a_change_of_access_maps_anew_at_offset_zero, .init = need_offsets) {
  const Half half;
  const uint64_t id = id_of(half.gpu, half.range.data());
  View(export_fd(half.gpu, half.range.data())).write(pattern(100, 1));
  ZE_APP_CALL(zeVirtualMemSetAccessAttribute, half.gpu.context(), half.range.data(), kPiece,
              ZE_MEMORY_ACCESS_ATTRIBUTE_READONLY);
  cr_expect_neq(id_of(half.gpu, half.range.data()), id);
  cr_expect(half.gpu.download(half.range.data(), 100) == pattern(100, 1));
}

Test(virtual_memory, only_a_put_closes_the_descriptor, .init = need_put) {
  auto pair = std::make_unique<Pair>();
  const Handle kept(pair->gpu, pair->at(0));
  const Handle returned(pair->gpu, pair->at(kPiece));
  cr_expect(returned.put() == 0 && !is_open(returned.fd));
  pair.reset();
  cr_expect(is_open(kept.fd));
}
