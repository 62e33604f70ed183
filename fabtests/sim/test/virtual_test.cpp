// Misuse of virtual memory, and how it differs by release. The conformance suite has the rest.
#include "support.hpp"

namespace {

constexpr size_t kPiece = 2 * kMiB;

// The second half of physical memory that holds pattern 1, mapped alone.
struct SecondHalf {
  SecondHalf() {
    range.map(0, 2 * kPiece, physical);
    gpu.upload(range.data(), pattern(2 * kPiece, 1));
    range.unmap(0, 2 * kPiece);
    range.map(0, kPiece, physical, kPiece);
  }

  bool shows(size_t offset) const {
    const Bytes all = pattern(2 * kPiece, 1);
    return gpu.download(range.data(), 100) == Bytes(&all[offset], &all[offset + 100]);
  }

  uint64_t offset_in_handle() const {
    ze_ipc_mem_handle_t handle{};
    ZE_APP_CALL(zeMemGetIpcHandle, gpu.context(), range.data(), &handle);
    uint64_t offset = 0;
    std::memcpy(&offset, handle.data + 8, sizeof offset);
    return offset;
  }

  Gpu gpu;
  PhysicalMemory physical{gpu, 2 * kPiece};
  VirtualRange range{gpu, 2 * kPiece};
};

}  // namespace

TestSuite(virtual_memory, .init = need_host_backing, .timeout = 60);

Test(virtual_memory, an_offset_is_ignored_before_26_27) { cr_assert(SecondHalf().shows(0)); }

Test(virtual_memory, an_offset_is_left_out_of_the_handle_in_26_31) {
  with("XE_SIM_RELEASE", "26.31");
  const SecondHalf half;
  cr_assert(half.shows(kPiece) && half.offset_in_handle() == 0);
}

Test(virtual_memory, an_offset_is_in_the_handle_after_26_31) {
  with("XE_SIM_RELEASE", "26.35");
  const SecondHalf half;
  cr_assert(half.shows(kPiece) && half.offset_in_handle() == kPiece);
}

Test(virtual_memory, a_mapping_has_an_id_and_a_device_but_no_type_before_25_31) {
  with("XE_SIM_RELEASE", "25.27");
  const SecondHalf half;
  auto found =
      described<ze_memory_allocation_properties_t>(ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
  ze_device_handle_t device = nullptr;
  ZE_APP_CALL(zeMemGetAllocProperties, half.gpu.context(), half.range.data(), &found, &device);
  cr_assert(found.type == ZE_MEMORY_TYPE_UNKNOWN && found.id != 0 && device == half.gpu.device());
}

Test(virtual_memory, each_misuse_is_a_violation) {
  with("XE_SIM_COMPLETION", "held");
  const Gpu gpu;
  Bytes host(3 * kPiece);
  const PhysicalMemory first(gpu, kPiece);
  auto second = std::make_unique<PhysicalMemory>(gpu, kPiece);
  VirtualRange range(gpu, 3 * kPiece);
  Async async(gpu);
  range.map(0, kPiece, first);
  range.map(2 * kPiece, kPiece, *second);
  uint64_t expected = 0;
  const auto one_more = [&] { return counts().violations == ++expected; };

  cr_assert(try_copy(gpu, host.data(), range.data(), 3 * kPiece) != 0 && one_more());
  cr_assert(try_copy(gpu, host.data(), range.data() + kPiece, 1) != 0 && one_more());
  cr_assert(zeMemFree(gpu.context(), range.data()) != 0 && one_more());
  cr_assert_throw(range.map(kPiece, kPiece, first), std::runtime_error);
  cr_assert(one_more());
  async.copy(host.data(), range.data(), 1);
  range.unmap(0, kPiece);
  cr_assert(one_more());
  second.reset();
  cr_assert(one_more());
}
