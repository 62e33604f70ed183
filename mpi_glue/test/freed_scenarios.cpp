// Scenarios in which freed device memory must come back.
//
// Both stand-ins keep a buffer in a memory file, which lives while any process has it open or
// mapped. So /proc shows who keeps a buffer allocated, and a size of its own tells whose it is.
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "scenarios.hpp"

namespace test {
namespace {

constexpr std::string_view kDeviceFile = "/memfd:xe_sim:d";

// `mib` is rank 0's size in MiB. Battlemage's driver itself keeps up to 256 for recycling.
size_t own_size() { return (number_argument("mib") + size_t{2} * rank_in()) * kMiB; }

std::vector<int> all_processes() {
  std::vector<int> processes(ranks_in());
  const int own = ::getpid();
  MPI_Allgather(&own, 1, MPI_INT, processes.data(), 1, MPI_INT, MPI_COMM_WORLD);
  return processes;
}

// How many buffers of own_size() the processes keep allocated.
size_t own_buffers_held(const std::vector<int>& processes) {
  namespace fs = std::filesystem;
  std::set<ino_t> files;
  for (const int process : processes) {
    const fs::path folder = "/proc/" + std::to_string(process);
    for (const auto& descriptor : fs::directory_iterator(folder / "fd")) {
      std::error_code closed;
      struct stat status {};
      if (fs::read_symlink(descriptor, closed).string().starts_with(kDeviceFile) &&
          ::stat(descriptor.path().c_str(), &status) == 0 &&
          static_cast<size_t>(status.st_size) == own_size()) {
        files.insert(status.st_ino);
      }
    }
    std::ifstream maps(folder / "maps");
    for (std::string line; std::getline(maps, line);) {
      size_t first = 0;
      size_t end = 0;
      ino_t inode = 0;
      std::sscanf(line.c_str(), "%zx-%zx %*s %*s %*s %lu", &first, &end, &inode);
      if (line.find(kDeviceFile) != std::string::npos && end - first == own_size()) {
        files.insert(inode);
      }
    }
  }
  return files.size();
}

// In turn: a message and a small one, an RMA get, and a collective.
void use(const Gpu& gpu, uint8_t* buffer, uint32_t round) {
  if (round % 3 == 0) {
    for (const size_t size : {size_t{8}, 100 * kKiB}) send_pattern(gpu, buffer, size, round);
  } else if (round % 3 == 1) {
    MPI_Win win = MPI_WIN_NULL;
    MPI_Win_create(buffer, kMiB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Get(buffer + kMiB, 100000, MPI_BYTE, next_rank(), 0, 100000, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
  } else {
    MPI_Allreduce(buffer, buffer + kMiB, 25000, MPI_INT, MPI_BOR, MPI_COMM_WORLD);
  }
}

// When the free returns nobody holds the memory, so the next allocation can have it.
void expect_memory_back(bool is_virtual) {
  const Gpu gpu;
  const auto processes = all_processes();
  for (uint32_t round = 0; round < 12; ++round) {
    if (is_virtual) {
      const ze_app::PhysicalMemory physical(gpu, own_size());
      ze_app::VirtualRange range(gpu, own_size());
      range.map(0, own_size(), physical);
      use(gpu, range.data(), round);
      EXPECT(own_buffers_held(processes) == 1);
    } else {
      const auto memory = gpu.alloc(own_size(), ze_app::Kind::exportable);
      use(gpu, memory.get(), round);
      EXPECT(own_buffers_held(processes) == 1);
    }
    EXPECT(own_buffers_held(processes) == 0);
  }
}

SCENARIO(freed, "mib") { expect_memory_back(false); }
SCENARIO(unmapped, "mib") { expect_memory_back(true); }

// As in a program that links the loader statically, the glue does not see these frees.
SCENARIO(freed_unseen, "mib") {
  const Gpu gpu;
  const auto processes = all_processes();
  const auto free_unseen = reinterpret_cast<decltype(&zeMemFree)>(
      ::dlsym(::dlopen("libze_loader.so.1", RTLD_NOW | RTLD_NOLOAD), "zeMemFree"));
  for (uint32_t round = 0; round < 60; ++round) {
    uint8_t* buffer = gpu.alloc(own_size(), ze_app::Kind::exportable).release();
    send_pattern(gpu, buffer, 100 * kKiB, round);
    ZE_APP_CALL(free_unseen, gpu.context(), buffer);
    EXPECT(own_buffers_held(processes) <= 2);
  }
  // With a long FI_XE_VERBS_CACHE_IDLE, only noticing the free can end this.
  while (own_buffers_held(processes) != 0) ::usleep(10000);
  MPI_Barrier(MPI_COMM_WORLD);
}

// The glue's idle scratch makes way for an allocation that would fail.
SCENARIO(scratch_makes_way) {
  const Gpu gpu;
  const auto memory = gpu.alloc(4 * kMiB);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(1000, 1000, 2000, MPI_BYTE, &type);
  MPI_Type_commit(&type);
  MPI_Sendrecv(memory.get(), 1, type, next_rank(), 0, memory.get() + 2 * kMiB, 1, type,
               previous_rank(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Type_free(&type);
  const uint64_t before = ze_app::counts().live_allocations;
  EXPECT(ze_app::sim().set("XE_SIM_FAIL", "zeMemAllocDevice:1") == 0);
  const auto wanted = gpu.alloc(4 * kMiB);
  EXPECT(ze_app::counts().live_allocations < before);
}

}  // namespace
}  // namespace test
