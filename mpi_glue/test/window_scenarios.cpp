// Scenarios of windows: what their synchronisation promises, and their limits.
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "scenarios.hpp"

namespace test {
namespace {

MPI_Win window_on(Memory& memory) {
  MPI_Win win = MPI_WIN_NULL;
  MPI_Win_create(memory.get(), MPI_Aint(memory.size()), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD,
                 &win);
  return win;
}

MPI_Datatype every_other_int(int count) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(count, 1, 2, MPI_INT, &type);
  MPI_Type_commit(&type);
  return type;
}

// Each rank gets a column into its own window, and after the fence its neighbour gets that.
SCENARIO(ghost_columns) {
  constexpr int kRows = 3000;
  const Gpu gpu;
  Memory grid(gpu, bytes_of(std::vector<int>(2 * kRows)));
  MPI_Win win = window_on(grid);
  MPI_Datatype column = every_other_int(kRows);
  const int second_next = (rank_in() + 2) % ranks_in();
  for (int round = 1; round <= 30; ++round) {
    grid.write(bytes_of(std::vector<int>(2 * kRows, round * 100 + rank_in())));
    std::vector<int> seen(kRows);
    MPI_Win_fence(0, win);
    MPI_Get(grid.get() + sizeof(int), 1, column, next_rank(), 0, 1, column, win);
    MPI_Win_fence(0, win);
    MPI_Get(seen.data(), kRows, MPI_INT, next_rank(), 1, 1, column, win);
    MPI_Win_fence(0, win);
    EXPECT(seen == std::vector<int>(kRows, round * 100 + second_next));
  }
  MPI_Type_free(&column);
  MPI_Win_free(&win);
}

// Rank 1 makes no MPI call until rank 0 has made the file, after two whole epochs.
SCENARIO(owner_computes, "file") {
  constexpr int kCount = 20000;
  const std::string file = text_argument("file");
  const Gpu gpu;
  const std::vector<int> ones(kCount, 1);
  MPI_Datatype strided = every_other_int(kCount);
  for (const int kind : {0, 1, 2}) {
    Memory memory(&gpu, kind == 0 ? std::optional(ze_app::Kind::device) : std::nullopt,
                  bytes_of(std::vector<int>(2 * kCount)));
    void* base = memory.get();
    MPI_Win win = MPI_WIN_NULL;
    if (kind < 2) {
      win = window_on(memory);
    } else {
      MPI_Win_allocate(MPI_Aint(memory.size()), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD,
                       static_cast<void*>(&base), &win);
    }
    const std::string done = file + std::to_string(kind);
    if (rank_in() == 0) {
      int old = 0;
      MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
      MPI_Put(ones.data(), kCount, MPI_INT, 1, 0, 1, strided, win);
      MPI_Win_unlock(1, win);
      MPI_Win_lock_all(0, win);
      MPI_Accumulate(ones.data(), kCount, MPI_INT, 1, 0, 1, strided, MPI_SUM, win);
      MPI_Accumulate(ones.data(), 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_SUM, win);
      MPI_Fetch_and_op(ones.data(), &old, MPI_INT, 1, 0, MPI_SUM, win);
      MPI_Put(ones.data(), 1, MPI_INT, 1, 1, 1, MPI_INT, win);
      MPI_Win_flush(1, win);
      EXPECT(old == 3);
      MPI_Win_unlock_all(win);
      std::ofstream{done};
    } else {
      while (!std::filesystem::exists(done))
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
      MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
      EXPECT(gpu.download<int>(base, 4) == std::vector({4, 1, 2, 0}));
      MPI_Win_unlock(1, win);
    }
    MPI_Win_free(&win);
  }
  MPI_Type_free(&strided);
}

// An exclusive lock makes a get and a put one step.
SCENARIO(exclusive_locks) {
  constexpr int kRounds = 40;
  const Gpu gpu;
  Memory counter(gpu, bytes_of(std::vector<int>(1)));
  MPI_Win win = window_on(counter);
  for (int round = 0; round < kRounds; ++round) {
    int value = 0;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Get(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
    MPI_Win_flush(0, win);
    ++value;
    MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
    MPI_Win_unlock(0, win);
  }
  MPI_Win_free(&win);
  EXPECT(rank_in() != 0 || counter.read<int>()[0] == kRounds * ranks_in());
}

// Some ranks take every lock while the others take one each, in whatever order the requests arrive.
SCENARIO(mixed_locks) {
  Memory memory(nullptr, std::nullopt, bytes_of(std::vector<int>(1)));
  MPI_Win win = window_on(memory);
  const int rank = rank_in();
  for (int round = 0; round < 100; ++round) {
    EXPECT((rank < 2 ? MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 3 * rank, 0, win)
                     : MPI_Win_lock_all(0, win)) == MPI_SUCCESS);
    EXPECT((rank < 2 ? MPI_Win_unlock(3 * rank, win) : MPI_Win_unlock_all(win)) == MPI_SUCCESS);
  }
  MPI_Win_free(&win);
}

// A strided target takes a few commands of its GPU, and many small accumulates take little memory.
SCENARIO(window_costs) {
  constexpr int kCount = 20000;
  constexpr size_t kAccumulates = 5000;
  const Gpu gpu;
  Memory memory(gpu, bytes_of(std::vector<int>(2 * kCount)));
  Memory ones(gpu, bytes_of(std::vector<int>(kCount, 1)));
  MPI_Win win = window_on(memory);
  MPI_Datatype strided = every_other_int(kCount);
  const auto put = [&] {
    MPI_Put(ones.get(), kCount, MPI_INT, next_rank(), 0, 1, strided, win);
    MPI_Win_fence(0, win);
  };
  MPI_Win_fence(0, win);
  EXPECT(bytes_through_host([] {}, put) == 0);
  EXPECT(ze_app::counts().copies + ze_app::counts().kernels <= 3);
  MPI_Barrier(MPI_COMM_WORLD);  // The peer's accumulates must not be counted above.

  const size_t before = mallinfo2().uordblks;
  for (size_t i = 0; i < kAccumulates; ++i) {
    MPI_Accumulate(ones.get(), 1, MPI_INT, next_rank(), 1, 1, MPI_INT, MPI_SUM, win);
  }
  EXPECT(mallinfo2().uordblks <= before + kAccumulates * kKiB);
  MPI_Win_fence(0, win);
  EXPECT(gpu.download<int>(memory.get(), 3) == std::vector<int>({1, kAccumulates, 1}));
  MPI_Type_free(&strided);
  MPI_Win_free(&win);
}

SCENARIO(many_windows, "count") {
  std::vector<MPI_Win> windows(number_argument("count"));
  const Gpu gpu;
  Memory memory(gpu, bytes_of(std::vector<int>(1)));
  for (size_t i = 0; i < windows.size(); ++i) {
    void* base = nullptr;
    if (i % 2 == 0) {
      windows[i] = window_on(memory);
    } else {
      MPI_Win_allocate(4, 4, MPI_INFO_NULL, MPI_COMM_WORLD, static_cast<void*>(&base), &windows[i]);
    }
  }
  for (MPI_Win& win : windows) EXPECT(MPI_Win_free(&win) == MPI_SUCCESS);
}

// Prints where the parts of shared windows lie, for comparison with the stock MPI.
SCENARIO(shared_layout) {
  for (const char* noncontiguous : {"false", "true"}) {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "alloc_shared_noncontig", noncontiguous);
    char* own = nullptr;
    MPI_Win win = MPI_WIN_NULL;
    MPI_Win_allocate_shared(rank_in() == 1 ? 0 : 100 + 3000 * rank_in(), 1 + rank_in(), info,
                            MPI_COMM_WORLD, static_cast<void*>(&own), &win);
    MPI_Info_free(&info);
    for (int rank = 0; rank < ranks_in() && rank_in() == 0; ++rank) {
      MPI_Aint size = 0;
      int unit = 0;
      char* part = nullptr;
      MPI_Win_shared_query(win, rank, &size, &unit, static_cast<void*>(&part));
      std::printf("%s: %ld of %d at %ld\n", noncontiguous, size, unit,
                  part != nullptr ? part - own : -1);
    }
    MPI_Win_free(&win);
  }
}

// Each mistake fails its own call or the next synchronisation, and the window goes on working.
SCENARIO(window_errors) {
  const Gpu gpu;
  Memory memory(gpu, bytes_of(std::vector<int>(10000)));
  MPI_Aint address = 0;
  MPI_Get_address(memory.get(), &address);
  MPI_Sendrecv_replace(&address, 1, MPI_AINT, previous_rank(), 0, next_rank(), 0, MPI_COMM_WORLD,
                       MPI_STATUS_IGNORE);
  MPI_Win win = MPI_WIN_NULL;
  MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  MPI_Win_attach(win, memory.get(), MPI_Aint(memory.size()));
  const std::vector<int> ones(10001, 1);
  const auto put = [&](int count) {
    return MPI_Put(ones.data(), count, MPI_INT, next_rank(), address, count, MPI_INT, win);
  };
  EXPECT(class_of(put(1)) == MPI_ERR_RMA_SYNC);
  EXPECT(class_of(MPI_Win_unlock(0, win)) == MPI_ERR_RMA_SYNC);
  MPI_Win_fence(0, win);
  EXPECT(put(10001) == MPI_SUCCESS);
  EXPECT(class_of(MPI_Win_fence(0, win)) == MPI_ERR_RMA_RANGE);
  EXPECT(memory.read<int>() == std::vector<int>(10000));
  MPI_Win_fence(0, win);
  EXPECT(put(10000) == MPI_SUCCESS && MPI_Win_fence(0, win) == MPI_SUCCESS);
  EXPECT(memory.read<int>() == std::vector<int>(10000, 1));
  MPI_Win_detach(win, memory.get());
  MPI_Win_free(&win);
}

// Rank 1 dies holding rank 2's lock. The others end without MPI_Finalize, which would wait for it.
SCENARIO(dead_rank) {
  std::signal(SIGUSR1, SIG_IGN);  // Hydra announces the death with it.
  const Gpu gpu;
  Memory memory(gpu, bytes_of(std::vector<int>(1)));
  MPI_Win win = window_on(memory);
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  const int rank = rank_in();
  // Unbuffered, puts writes the newline by itself, and another rank's line can come between.
  const auto say = [](const std::string& line) { std::fputs((line + '\n').c_str(), stdout); };
  if (rank == 0) MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
  if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, win);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) _exit(0);  // After a signal, Hydra would end the others too.
  if (rank == 0) {
    const int one = 1;
    int code = MPI_SUCCESS;
    while (code == MPI_SUCCESS) {
      MPI_Accumulate(&one, 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_SUM, win);
      code = MPI_Win_flush(1, win);
    }
    say(text_of(code));
    MPI_Win_unlock(1, win);
    say(text_of(MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, win)));
  }
  if (MPI_Win_fence(0, win) != MPI_SUCCESS) say("the fence has failed");
  std::fflush(stdout);
  _exit(0);
}

}  // namespace
}  // namespace test
