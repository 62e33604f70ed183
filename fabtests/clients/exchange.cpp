// An ordinary MPI program: every rank sends device buffers to every other, with --sum all add up a
// vector, and each checks what it got.
#include <mpi.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <exception>
#include <string>

#include "ze_app.hpp"

namespace {

void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error(what);
}

void exchange(const ze_app::Gpu& gpu, int rank, int ranks, int size) {
  const auto sent_by = [&](int from, int to) { return ze_app::pattern(size, from * ranks + to); };
  const ze_app::Memory out = gpu.alloc(size);
  const ze_app::Memory in = gpu.alloc(size);
  for (int step = 1; step < ranks; ++step) {
    const int to = (rank + step) % ranks;
    const int from = (rank + ranks - step) % ranks;
    gpu.upload(out.get(), sent_by(rank, to));
    std::array<MPI_Request, 2> requests{};
    MPI_Irecv(in.get(), size, MPI_BYTE, from, step, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out.get(), size, MPI_BYTE, to, step, MPI_COMM_WORLD, &requests[1]);
    for (MPI_Request& request : requests) MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(gpu.download(in.get(), size) == sent_by(from, rank),
            std::to_string(size) + " bytes from rank " + std::to_string(from) + " are wrong");
  }
}

void sum(const ze_app::Gpu& gpu, int rank, int ranks) {
  constexpr int kCount = 20000;
  std::vector<int> mine(kCount);
  std::vector<int> expected(kCount);
  for (int i = 0; i < kCount; ++i) {
    mine[i] = i * (rank + 1);
    expected[i] = i * ranks * (ranks + 1) / 2;
  }
  const ze_app::Memory vector = gpu.alloc(kCount * sizeof(int));
  gpu.upload(vector.get(), mine);
  MPI_Allreduce(MPI_IN_PLACE, vector.get(), kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  require(gpu.download<int>(vector.get(), kCount) == expected, "the sum is wrong");
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  try {
    const ze_app::Gpu gpu;
    for (const int size : {8, 5000, 300000}) exchange(gpu, rank, ranks, size);
    if (argc > 1 && std::string(argv[1]) == "--sum") sum(gpu, rank, ranks);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rank %d: %s\n", rank, error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  std::printf("rank %d verified its buffers on %s\n", rank, host.data());
  MPI_Finalize();
}
