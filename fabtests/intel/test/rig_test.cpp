// The rig itself: its counts, its hangs, its kernels and its strictness. The suite runs these under
// xe-run, once for each profile.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>

#include "common/unique_fd.hpp"
#include "support.hpp"
#include "uapi/i915.hpp"

namespace xe::intel::test {
namespace {

using ze_app::bytes_through_host;
using ze_app::counts;
using ze_app::Kind;
using ze_app::pattern;
using ze_app::sim;

constexpr size_t kPage = 4096;
constexpr size_t kMi = 1 << 20;
// The driver copies nothing this large with the CPU.
constexpr size_t kLarge = 5 * kMi + 3;

bool runs_on(std::string_view model) {
  const char* chosen = std::getenv("XE_SIM_INTEL");
  return chosen != nullptr && chosen == model;
}

// Opens the first render node, as the driver would.
class Node {
 public:
  // Zero, or the errno.
  int call(unsigned command, void* argument) const {
    return ioctl(file_.get(), _IO(uapi::kIoctlType, command), argument) == 0 ? 0 : errno;
  }

  uint32_t import(int dmabuf) const {
    uapi::PrimeHandle request{.handle = 0, .flags = 0, .fd = dmabuf};
    cr_assert_eq(call(uapi::kPrimeFdToHandle, &request), 0);
    return request.handle;
  }

  int close_handle(uint32_t handle) const { return call(uapi::kGemClose, &handle); }

 private:
  UniqueFd file_{open("/dev/dri/renderD128", O_RDWR | O_CLOEXEC)};
};

ino_t inode_of(const std::filesystem::path& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

// How many descriptors and mappings of this process keep a file alive.
size_t holders_of(ino_t inode) {
  size_t holders = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    holders += inode_of(entry.path()) == inode ? 1 : 0;
  }
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    holders += line.find(' ' + std::to_string(inode) + ' ') != std::string::npos ? 1 : 0;
  }
  return holders;
}

std::vector<uint8_t> read_dmabuf(int dmabuf, size_t size) {
  std::vector<uint8_t> bytes(size);
  cr_assert_eq(pread(dmabuf, bytes.data(), size, 0), std::ssize(bytes));
  return bytes;
}

void expect_exact_counts(const Gpu& gpu, const std::function<void(void*, const void*)>& copy) {
  const auto first = gpu.alloc(kLarge);
  const auto second = gpu.alloc(kLarge);
  const auto data = pattern(kLarge, 1);
  std::vector<uint8_t> back(kLarge);
  sim().reset();
  copy(first.get(), data.data());
  cr_expect(counts().host_to_device_bytes == kLarge && bytes_through_host() == kLarge);
  sim().reset();
  copy(second.get(), first.get());
  cr_expect(counts().device_to_device_bytes == kLarge && bytes_through_host() == 0);
  cr_expect(counts().copies == 1 && counts().calls == 1 && counts().kernels == 0);
  cr_expect_eq(sim().calls("zeCommandListAppendMemoryCopy"), 1);
  sim().reset();
  copy(back.data(), second.get());
  cr_expect(counts().device_to_host_bytes == kLarge && bytes_through_host() == kLarge);
  cr_expect(back == data);
}

}  // namespace

Test(counts, of_a_compute_engine_are_exact) {
  const Gpu gpu;
  expect_exact_counts(gpu, [&](void* to, const void* from) { gpu.copy(to, from, kLarge); });
}

Test(counts, of_a_copy_engine_are_exact) {
  const Gpu gpu;
  const List list = copy_engine_of(gpu, ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
  expect_exact_counts(gpu, [&](void* to, const void* from) { copy_on(list, to, from, kLarge); });
}

// The driver makes small copies with the CPU, unless the memory is compressed.
Test(counts, see_small_copies_in_pools_and_outside) {
  setenv("NEOReadDebugKeys", "1", 1);
  setenv("RenderCompressedBuffersEnabled", "0", 1);
  const Gpu gpu;
  for (const Kind kind : {Kind::device, Kind::exportable}) {
    const auto memory = gpu.alloc(64, kind);
    for (int round = 0; round < 2; ++round) {
      sim().reset();
      gpu.upload(memory.get(), pattern(64, round));
      cr_expect_geq(bytes_through_host(), 64);
      sim().reset();
      cr_expect(gpu.download(memory.get(), 64) == pattern(64, round));
      cr_expect_geq(bytes_through_host(), 64);
    }
  }
}

Test(counts, leave_out_the_drivers_own_work) {
  const Gpu gpu;
  const auto first = gpu.alloc(kLarge);
  const auto second = gpu.alloc(kLarge);
  gpu.fill(first.get(), 1, kLarge);
  gpu.copy(second.get(), first.get(), kLarge);
  const List list = copy_engine_of(gpu, ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
  for (int i = 0; i < 2000; ++i) copy_on(list, second.get(), first.get(), 8);
  cr_expect_eq(bytes_through_host(), 0);
}

Test(counts, see_a_mapped_dmabuf_when_it_is_touched) {
  const Gpu gpu;
  const auto memory = gpu.alloc(kMi, Kind::exportable);
  const int dmabuf = ze_app::export_fd(gpu, memory.get());
  auto* mapped = static_cast<uint8_t*>(mmap(nullptr, kMi, PROT_WRITE, MAP_SHARED, dmabuf, 0));
  cr_assert_neq(mapped, MAP_FAILED);
  cr_expect(counts().exports == 1 && counts().live_mappings == 1 && counts().mapped_bytes == 0);
  mapped[0] = mapped[kMi - 1] = 1;
  cr_expect_eq(counts().mapped_bytes, 2 * kPage);
  munmap(mapped, kMi);
  cr_expect_eq(counts().live_mappings, 0);
}

Test(counts, follow_allocations_and_imports) {
  if (runs_on("flex")) cr_skip_test("release 22.43 cannot import a process's own dma-buf");
  const Gpu gpu;
  auto memory = gpu.alloc(kMi, Kind::exportable);
  auto imported = import(gpu, ze_app::export_fd(gpu, memory.get()), kMi);
  cr_expect(counts().live_allocations == 1 && counts().live_imports == 1);
  imported.reset();
  memory.reset();
  cr_expect(counts().allocations == 1 && counts().imports == 1);
  cr_expect(counts().live_allocations == 0 && counts().live_imports == 0);
}

Test(counts, that_are_not_kept_cannot_pass_for_zero) {
  const xe_sim_counts before = counts();
  const xe_sim_counts after = counts();
  cr_expect(before.pending >= XE_SIM_NOT_COUNTED && after.pending - before.pending > UINT32_MAX);
  cr_expect(after.live_objects - before.live_objects > UINT32_MAX);
  cr_expect_eq(sim().calls("zeImageCreate"), UINT64_MAX);
  cr_expect_eq(sim().set("XE_SIM_PEER", "fail"), -1);
  cr_expect_eq(sim().set("XE_SIM_COMPLETION", "held"), -1);
}

Test(fills, take_patterns_and_odd_ranges_on_both_engines) {
  const Gpu gpu;
  const List copy_engine = copy_engine_of(gpu, ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
  const auto memory = gpu.alloc(kMi);
  const auto expect_fill = [&](ze_command_list_handle_t list, size_t width, size_t repeats) {
    auto expected = pattern(kMi, 1);
    gpu.upload(memory.get(), expected);
    const auto unit = pattern(width, 2);
    for (size_t i = 0; i < width * repeats; ++i) expected[width + i] = unit[i % width];
    ZE_APP_CALL(zeCommandListAppendMemoryFill, list, memory.get() + width, unit.data(), width,
                width * repeats, nullptr, 0, nullptr);
    cr_expect(gpu.download(memory.get(), kMi) == expected, "%zu times %zu bytes", repeats, width);
  };
  for (const size_t repeats : {1, 1001, 40003}) {
    expect_fill(copy_engine.get(), 1, repeats);
    for (const size_t width : {1, 4, 16}) expect_fill(gpu.list(), width, repeats);
  }
}

Test(hang, comes_after_the_given_number_of_commands) {
  const Gpu gpu;
  const List list = copy_engine_of(gpu, ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
  auto memory = gpu.alloc(kMi, Kind::exportable);
  // Release 22.43 has no zeDeviceGetStatus, and makes two commands of this copy.
  const bool is_old = runs_on("flex");
  cr_assert_eq(sim().set("XE_SIM_LOSE_DEVICE", is_old ? "4" : "2"), 0);
  for (int i = 0; i < 3; ++i) {
    cr_expect(is_old || zeDeviceGetStatus(gpu.device()) == ZE_RESULT_SUCCESS);
    copy_on(list, memory.get() + kPage, memory.get(), 100);
    sim().drain();
  }
  cr_expect(counts().device_to_device_bytes == 200 && counts().violations == 0);
  cr_expect(is_old || zeDeviceGetStatus(gpu.device()) == ZE_RESULT_ERROR_DEVICE_LOST);
}

#ifdef XE_HAVE_KERNELS
Test(kernels, of_any_module_run_on_every_kind_of_memory) {
  const Gpu gpu;
  const Shuffle shuffle(gpu);
  for (const Kind kind : {Kind::device, Kind::exportable, Kind::host, Kind::shared}) {
    const auto to = gpu.alloc(Shuffle::kBytes);
    const auto from = gpu.alloc(Shuffle::kBytes, kind);
    sim().reset();
    cr_expect(shuffle.is_right(to.get(), from.get()));
    const bool on_host = kind == Kind::host || kind == Kind::shared;
    cr_expect(counts().kernels == 1 &&
              counts().kernel_host_bytes == (on_host ? Shuffle::kBytes : 0));
  }
}

Test(kernels, run_across_the_tiles_of_a_card) {
  if (!runs_on("max")) cr_skip_test("only Max has tiles");
  setenv("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE", 1);
  const Gpu gpu;
  const auto to = gpu.alloc(Shuffle::kBytes);
  const auto from = gpu.alloc(Shuffle::kBytes);
  cr_expect(ze_app::devices().size() == 2 && Shuffle(gpu).is_right(to.get(), from.get()));
}

Test(kernels, run_across_pieces_of_virtual_memory) {
  if (runs_on("flex")) cr_skip_test("release 22.43 has no virtual memory");
  constexpr size_t kPiece = 2 * kMi;
  const Gpu gpu;
  void* range = nullptr;
  ZE_APP_CALL(zeVirtualMemReserve, gpu.context(), nullptr, 2 * kPiece, &range);
  auto* const first = static_cast<uint8_t*>(range);
  for (uint8_t* const piece : {first, first + kPiece}) {
    auto wanted = described<ze_physical_mem_desc_t>(ZE_STRUCTURE_TYPE_PHYSICAL_MEM_DESC);
    wanted.size = kPiece;
    ze_physical_mem_handle_t physical = nullptr;
    ZE_APP_CALL(zePhysicalMemCreate, gpu.context(), gpu.device(), &wanted, &physical);
    ZE_APP_CALL(zeVirtualMemMap, gpu.context(), piece, kPiece, physical, 0,
                ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE);
  }
  const auto from = gpu.alloc(Shuffle::kBytes);
  cr_expect(Shuffle(gpu).is_right(first + kPiece - Shuffle::kBytes / 2, from.get()));
  cr_expect_eq(counts().kernel_host_bytes, 0);
}

Test(kernels, fault_on_memory_that_is_not_bound) {
  if (runs_on("flex")) cr_skip_test("release 22.43 refuses a null argument");
  setenv("XE_SIM_VIOLATIONS", "report", 1);
  const Gpu gpu;
  const auto from = gpu.alloc(Shuffle::kBytes);
  const Shuffle shuffle(gpu);
  shuffle.launch(nullptr, from.get());
  cr_expect_eq(counts().violations, 1);
}
#endif

Test(kernel_driver, gives_a_dmabuf_one_uncounted_handle) {
  const Gpu gpu;
  const auto memory = gpu.alloc(kMi, Kind::exportable);
  const int dmabuf = ze_app::export_fd(gpu, memory.get());
  const Node node;
  const uint32_t handle = node.import(dmabuf);
  cr_expect_eq(node.import(dmabuf), handle);
  cr_expect_eq(node.close_handle(handle), 0);
  cr_expect_eq(node.close_handle(handle), EINVAL);
}

Test(kernel_driver, refuses_a_batch_that_names_a_closed_handle) {
  if (!runs_on("flex")) cr_skip_test("only i915 names handles in a batch");
  const Node node;
  uapi::i915::Context context{};
  cr_assert_eq(node.call(uapi::i915::kContextCreate, &context), 0);
  uapi::i915::ExecObject object{};
  object.handle = 1;
  uapi::i915::Execbuffer batch{};
  batch.objects = reinterpret_cast<uint64_t>(&object);
  batch.object_count = 1;
  batch.context = context.id;
  cr_expect_eq(node.call(uapi::i915::kExecbuffer, &batch), ENOENT);
}

Test(kernel_driver, cannot_pin_a_mapping_of_a_buffer_object) {
  const Gpu gpu;
  const auto memory = gpu.alloc(kMi, Kind::exportable);
  const int dmabuf = ze_app::export_fd(gpu, memory.get());
  void* const mapped = mmap(nullptr, kMi, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, 0);
  std::vector<uint8_t> plain(2 * kPage);
  const auto attach = [&](void* remote) {
    const iovec to{plain.data(), kPage};
    const iovec from{remote, kPage};
    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 ? errno : 0;
  };
  cr_expect_eq(attach(&plain[kPage]), 0);
  cr_expect_eq(attach(mapped), EFAULT);
}

Test(kernel_driver, keeps_compressed_memory_from_a_plain_reader) {
  if (!runs_on("battlemage")) cr_skip_test("only Battlemage compresses");
  const Gpu gpu;
  const auto memory = gpu.alloc(4 * kMi);
  const auto data = pattern(4 * kMi, 1);
  gpu.upload(memory.get(), data);
  cr_expect(gpu.download(memory.get(), data.size()) == data);
  ze_ipc_mem_handle_t handle{};
  ZE_APP_CALL(zeMemGetIpcHandle, gpu.context(), memory.get(), &handle);
  int dmabuf = -1;
  std::memcpy(&dmabuf, handle.data, sizeof dmabuf);
  cr_expect(read_dmabuf(dmabuf, data.size()) != data);
}

Test(kernel_driver, lets_go_of_freed_memory) {
  const Gpu gpu;
  // The driver keeps smaller allocations, to use them again.
  auto memory = gpu.alloc(300 * kMi, Kind::exportable);
  gpu.fill(memory.get(), 1, kLarge);
  const std::string link = "/proc/self/fd/" + std::to_string(ze_app::export_fd(gpu, memory.get()));
  cr_expect(std::filesystem::read_symlink(link).string().starts_with("/memfd:xe_sim:d"));
  const ino_t inode = inode_of(link);
  cr_expect_gt(holders_of(inode), 0);
  memory.reset();
  // Release 22.43 leaves the exported descriptor to the caller.
  cr_expect_eq(holders_of(inode), runs_on("flex") ? 1 : 0);
}

}  // namespace xe::intel::test
