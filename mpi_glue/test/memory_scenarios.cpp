// Scenarios of windows, allocation and the elements in memory.
#include <dlfcn.h>

#include <algorithm>
#include <array>

#include "scenarios.hpp"

namespace test {
namespace {

// All ranks add to rank 0's device memory at once, on their devices.
SCENARIO(accumulates) {
  constexpr int kCount = 5000;
  constexpr int kRounds = 10;
  const Gpu gpu;
  Memory exposed(gpu, bytes_of(std::vector<int>(kCount, 0)));
  Memory ones(gpu, bytes_of(std::vector<int>(kCount, 1)));
  MPI_Win win = MPI_WIN_NULL;
  MPI_Win_create(exposed.get(), exposed.size(), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  MPI_Win_lock_all(0, win);
  const auto add = [&](MPI_Aint place) {
    return MPI_Accumulate(ones.get(), kCount, MPI_INT, 0, place, kCount, MPI_INT, MPI_SUM, win);
  };
  EXPECT(bytes_through_host([] {},
                            [&] {
                              for (int i = 0; i < kRounds; ++i) EXPECT(add(0) == MPI_SUCCESS);
                              MPI_Win_flush(0, win);
                            }) == 0);
  EXPECT(class_of(add(1)) == MPI_ERR_RMA_RANGE);
  MPI_Win_unlock_all(win);
  MPI_Win_free(&win);
  const int total = rank_in() == 0 ? 2 * kRounds * ranks_in() : 0;
  EXPECT(exposed.read<int>() == std::vector<int>(kCount, total));
}

// Needs no GPU.
SCENARIO(node, "ranks_per_node") {
  const int per_node = static_cast<int>(number_argument("ranks_per_node"));
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, rank_in() == 0 ? MPI_UNDEFINED : MPI_COMM_TYPE_SHARED, 0,
                      MPI_INFO_NULL, &comm);
  EXPECT((comm == MPI_COMM_NULL) == (rank_in() == 0));
  if (comm != MPI_COMM_NULL) MPI_Comm_free(&comm);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, -rank_in(), MPI_INFO_NULL, &comm);
  EXPECT(ranks_in(comm) == per_node && rank_in(comm) == per_node - 1 - rank_in() % per_node);

  const int rank = rank_in(comm);
  int* own = nullptr;
  MPI_Win win = MPI_WIN_NULL;
  MPI_Win_allocate_shared(rank * sizeof(int), sizeof(int), MPI_INFO_NULL, comm,
                          static_cast<void*>(&own), &win);
  int* flavor = nullptr;
  int found = 0;
  MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, static_cast<void*>(&flavor), &found);
  EXPECT(found != 0 && *flavor == MPI_WIN_FLAVOR_SHARED);
  std::fill_n(own, rank, rank);
  MPI_Win_fence(0, win);
  const int add = 100;
  MPI_Accumulate(&add, 1, MPI_INT, per_node - 1, 0, 1, MPI_INT, MPI_SUM, win);
  MPI_Win_fence(0, win);

  MPI_Aint size = 0;
  int unit = 0;
  int* all = nullptr;
  MPI_Win_shared_query(win, MPI_PROC_NULL, &size, &unit, static_cast<void*>(&all));
  for (int owner = 1; owner < per_node; all += owner++) {
    int* part = nullptr;
    MPI_Win_shared_query(win, owner, &size, &unit, static_cast<void*>(&part));
    EXPECT(part == all && size == MPI_Aint{owner} * unit && unit == sizeof(int));
    EXPECT(*part == owner + (owner == per_node - 1 ? add * per_node : 0));
  }
  MPI_Win_free(&win);
  MPI_Comm_free(&comm);
}

SCENARIO(allocation) {
  constexpr int kSize = 100000;
  const Gpu gpu;
  MPI_Info info = MPI_INFO_NULL;
  MPI_Info_create(&info);
  MPI_Info_set(info, "mpi_memory_alloc_kinds", "level_zero:device");
  std::array<void*, 2> memory{};
  for (void*& one : memory) MPI_Alloc_mem(kSize, info, static_cast<void*>(&one));
  auto properties = ze_app::described<ze_memory_allocation_properties_t>(
      ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
  ZE_APP_CALL(zeMemGetAllocProperties, gpu.context(), memory[0], &properties, nullptr);
  EXPECT(properties.type == ZE_MEMORY_TYPE_DEVICE);
  EXPECT(bytes_through_host([&] { gpu.upload(memory[0], pattern(kSize, rank_in())); },
                            [&] {
                              MPI_Sendrecv(memory[0], kSize, MPI_BYTE, next_rank(), 0, memory[1],
                                           kSize, MPI_BYTE, previous_rank(), 0, MPI_COMM_WORLD,
                                           MPI_STATUS_IGNORE);
                            }) == 0);
  EXPECT(ze_app::counts().device_to_device_bytes == kSize);  // No bounce.
  EXPECT(gpu.download(memory[1], kSize) == pattern(kSize, previous_rank()));
  for (void* one : memory) MPI_Free_mem(one);

  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Info_set(info, "xe_device", "70");
  const int code = MPI_Alloc_mem(kSize, info, static_cast<void*>(memory.data()));
  EXPECT(text_of(code).starts_with("MPI_Alloc_mem: xe_device is \"70\""));
  MPI_Info_free(&info);
}

// 1.5 on every rank, summed by a route that has no kernels.
SCENARIO(halves) {
  const Gpu gpu;
  struct Half {
    const char* getter;
    uint16_t value;
    uint16_t doubled;
  };
  for (const Half& half :
       {Half{"xe_mpi_float16", 0x3e00, 0x4200}, {"xe_mpi_bfloat16", 0x3fc0, 0x4040}}) {
    MPI_Datatype type = reinterpret_cast<MPI_Datatype (*)()>(dlsym(RTLD_DEFAULT, half.getter))();
    Memory values(&gpu, rank_in() == 0 ? std::optional(ze_app::Kind::device) : std::nullopt,
                  bytes_of(std::vector<uint16_t>(9, half.value)));
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, values.get(), 9, type, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(values.read<uint16_t>() == std::vector<uint16_t>(9, half.doubled));
  }
}

// A kernel cannot take elements at odd addresses, so they are moved on the device.
SCENARIO(unaligned) {
  constexpr int kCount = 100;
  const Gpu gpu;
  const auto shifted = [](int value, int shift) {
    std::vector<uint8_t> bytes = bytes_of(std::vector<int>(kCount, value));
    bytes.insert(bytes.begin(), shift, 0);
    return bytes;
  };
  for (const auto& [in_shift, sum_shift] : {std::pair{1, 0}, {0, 2}, {4, 4}}) {
    Memory in(gpu, shifted(3, in_shift));
    Memory sum(gpu, shifted(4, sum_shift));
    ze_app::sim().reset();
    MPI_Reduce_local(in.get() + in_shift, sum.get() + sum_shift, kCount, MPI_INT, MPI_SUM);
    EXPECT(ze_app::counts().kernels == 1);
    EXPECT(ze_app::bytes_through_host() == 0);
    EXPECT(sum.read() == shifted(7, sum_shift));
  }
}

}  // namespace
}  // namespace test
