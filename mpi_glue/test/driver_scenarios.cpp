// Scenarios that meet the particular ways of Intel's driver. They run on two ranks.
#include <dlfcn.h>
#include <sys/stat.h>

#include "scenarios.hpp"

namespace test {
namespace {

constexpr size_t kSize = 100000;

ino_t inode_of(int fd) {
  struct stat status {};
  return ::fstat(fd, &status) == 0 ? status.st_ino : 0;
}

// What the application has exported stays open, in a pool and outside one, and also when
// neighbours come and go.
SCENARIO(own_descriptor) {
  const Gpu gpu;
  for (const size_t size : {kSize, 4 * kMiB}) {
    const auto memory = gpu.alloc(size);
    const int fd = ze_app::export_fd(gpu, memory.get());
    const ino_t inode = inode_of(fd);
    EXPECT(inode != 0);
    for (uint32_t round = 0; round < 4; ++round) {
      send_pattern(gpu, memory.get(), size, round);
      EXPECT(inode_of(fd) == inode);
      gpu.alloc(size).reset();
      EXPECT(inode_of(fd) == inode);
    }
  }
}

// The same for physical memory, which the driver exports without counting a reference.
SCENARIO(own_physical_descriptor) {
  constexpr size_t kPiece = 2 * kMiB;
  const Gpu gpu;
  const ze_app::PhysicalMemory physical(gpu, kPiece);
  ze_app::VirtualRange range(gpu, kPiece);
  auto exported = ze_app::described<ze_external_memory_export_fd_t>(
      ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD);
  exported.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
  // ze_physical_mem_properties_t and its query are newer than the headers.
  struct Properties {
    uint32_t type;
    void* next;
    uint64_t id;
    uint64_t size;
  } properties{0, &exported, 0, 0};
  using Query = ze_result_t (*)(ze_context_handle_t, ze_physical_mem_handle_t, Properties*);
  const auto query = reinterpret_cast<Query>(::dlsym(RTLD_DEFAULT, "zePhysicalMemGetProperties"));
  EXPECT(query != nullptr);
  ZE_APP_CALL(query, gpu.context(), physical.handle(), &properties);
  const ino_t inode = inode_of(exported.fd);
  EXPECT(inode != 0);
  for (uint32_t round = 0; round < 2; ++round) {
    range.map(0, kPiece, physical);
    send_pattern(gpu, range.data(), kSize, round);
    range.unmap(0, kPiece);
    EXPECT(inode_of(exported.fd) == inode);
  }
}

// The receiver's GPU hangs in the copy of a message. The job must abort, and say why. The launcher
// may drop the last output of a job that aborts, so that goes to the file that `errors` names.
SCENARIO(lost_gpu, "errors") {
  EXPECT(std::freopen(text_argument("errors").c_str(), "a", stderr) != nullptr);
  std::setbuf(stderr, nullptr);
  const Gpu gpu;
  const auto memory = gpu.alloc(4 * kMiB, ze_app::Kind::exportable);
  send_pattern(gpu, memory.get(), kSize, 1);
  if (rank_in() == 1) EXPECT(ze_app::sim().set("XE_SIM_LOSE_DEVICE", "1") == 0);
  for (int message = 0; message < 2; ++message) send_to_rank_one(memory.get(), kSize);
}

// With FI_XE_VERBS_CACHE_ENTRIES=2. The sender's cache forgets a buffer and offers it anew, and
// then the receiver's cache drops its older entries.
SCENARIO(offered_twice) {
  const Gpu gpu;
  const auto memory = gpu.alloc(kSize);
  std::vector<ze_app::Memory> others;
  const auto fresh = [&] { return others.emplace_back(gpu.alloc(kSize)).get(); };
  std::vector<uint8_t> host(kSize);
  send_pattern(gpu, memory.get(), kSize, 0);
  for (int i = 0; i < 4 && rank_in() == 0; ++i) {
    MPI_Sendrecv(fresh(), kSize, MPI_BYTE, 0, 1, host.data(), kSize, MPI_BYTE, 0, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
  }
  for (uint32_t round = 1; round < 6; ++round) {
    send_pattern(gpu, memory.get(), kSize, round);
    send_pattern(gpu, fresh(), kSize, round + 10);
  }
}

// An eviction compresses again what an export had decompressed.
SCENARIO(evicted) {
  constexpr size_t kLarge = 4 * kMiB;
  const Gpu gpu;
  const auto memory = gpu.alloc(kLarge);
  send_pattern(gpu, memory.get(), kSize, 0);
  MPI_Barrier(MPI_COMM_WORLD);
  ZE_APP_CALL(zeContextEvictMemory, gpu.context(), gpu.device(), memory.get(), kLarge);
  ZE_APP_CALL(zeContextMakeMemoryResident, gpu.context(), gpu.device(), memory.get(), kLarge);
  for (const size_t size : {size_t{8}, size_t{2000}, kSize}) {
    send_pattern(gpu, memory.get(), size, size);
  }
}

// A kernel can be given only what the driver knows as USM.
SCENARIO(host_kind) {
  const Gpu gpu;
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  MPI_Info_set(info, "mpi_memory_alloc_kinds", "level_zero:host");
  uint8_t* memory = nullptr;
  MPI_Alloc_mem(kSize, info, static_cast<void*>(&memory));
  MPI_Info_free(&info);
  EXPECT(ze_app::properties_of(gpu, memory).type == ZE_MEMORY_TYPE_HOST);
  send_pattern(gpu, memory, kSize, 1);
  MPI_Free_mem(memory);
}

}  // namespace
}  // namespace test
