// Two ranks swap and sum SYCL device allocations.
#include <mpi.h>

#include <cstdio>
#include <numeric>
#include <sycl/sycl.hpp>
#include <vector>

int main(int argc, char** argv) {
  constexpr int kCount = 100000;
  constexpr size_t kBytes = kCount * sizeof(int);
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  sycl::queue queue(sycl::gpu_selector_v);
  int* sent = sycl::malloc_device<int>(kCount, queue);
  int* received = sycl::malloc_device<int>(kCount, queue);
  std::vector<int> host(kCount);
  std::iota(host.begin(), host.end(), rank);
  queue.memcpy(sent, host.data(), kBytes).wait();

  bool correct = true;
  const auto expect = [&](int factor, int offset) {
    queue.memcpy(host.data(), received, kBytes).wait();
    for (int i = 0; i < kCount; ++i) correct = correct && host[i] == factor * i + offset;
  };
  MPI_Sendrecv(sent, kCount, MPI_INT, 1 - rank, 0, received, kCount, MPI_INT, 1 - rank, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  expect(1, 1 - rank);
  MPI_Allreduce(sent, received, kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  expect(2, 1);

  sycl::free(sent, queue);
  sycl::free(received, queue);
  MPI_Finalize();
  std::puts(correct ? "correct" : "wrong");
  return correct ? 0 : 1;
}
