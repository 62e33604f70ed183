// Jobs whose calls profile.suite knows, so that it can check a profile, a trace or the statistics.
#include <unistd.h>

#include <array>
#include <fstream>
#include <thread>

#include "scenarios.hpp"

namespace test {
namespace {

// On two ranks: 5 messages and 20 allreduces of 1 MiB on the device, and 3 host messages of 8 B.
void communicate(Memory& memory) {
  for (int i = 0; i < 5; ++i) send_to_rank_one(memory.get(), kMiB);
  for (int i = 0; i < 20; ++i) {
    MPI_Allreduce(MPI_IN_PLACE, memory.get(), kMiB / sizeof(int), MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  }
  uint64_t word = 0;
  for (int i = 0; i < 3; ++i) send_to_rank_one(&word, sizeof word);
}

SCENARIO(profiled) {
  const Gpu gpu;
  Memory memory(gpu, pattern(kMiB, 0));
  communicate(memory);
  MPI_Scan(MPI_IN_PLACE, memory.get(), 64 * kKiB / sizeof(long double), MPI_LONG_DOUBLE, MPI_MAX,
           MPI_COMM_WORLD);
  // MPI ignores the invalid datatypes here, and so must the profiler.
  const bool is_root = rank_in() == 0;
  const auto junk = MPI_Datatype{};
  MPI_Gather(is_root ? MPI_IN_PLACE : memory.get(), 4, is_root ? junk : MPI_INT, memory.get(), 4,
             is_root ? MPI_INT : junk, 0, MPI_COMM_WORLD);
}

// Rank 0 then sleeps, and rank 1 waits for it. Each writes its pid to a file named after `pids`.
SCENARIO(profiled_until_killed, "pids") {
  const Gpu gpu;
  Memory memory(gpu, pattern(kMiB, 0));
  communicate(memory);
  MPI_Barrier(MPI_COMM_WORLD);
  std::ofstream(text_argument("pids") + std::to_string(rank_in())) << ::getpid() << '\n';
  while (rank_in() == 0) ::pause();
  send_to_rank_one(memory.get(), 1);
}

// On one rank. A datatype may be freed while another thread's call uses it.
SCENARIO(threads_free_a_type) {
  MPI_Datatype pair = MPI_DATATYPE_NULL;
  MPI_Type_contiguous(2, MPI_INT, &pair);
  MPI_Type_commit(&pair);
  const std::array sent{1, 2};
  std::array<int, 2> received{};
  std::jthread sender([&sent, pair] { MPI_Ssend(sent.data(), 1, pair, 0, 0, MPI_COMM_SELF); });
  MPI_Probe(0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  MPI_Type_free(&pair);
  MPI_Recv(received.data(), 2, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
  sender.join();
  EXPECT(received == sent);
}

SCENARIO(profiled_polling, "calls") {
  int found = 0;
  for (uint64_t left = number_argument("calls"); left > 0; --left) {
    MPI_Iprobe(MPI_PROC_NULL, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  }
}

}  // namespace
}  // namespace test
