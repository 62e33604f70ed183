// Power iteration in SYCL, with MPI ordered by the GPU's queue. The host enqueues every step's
// kernels, halo exchange and allreduce, and waits only once, at the end. It needs MPICH.
//
//   mpiexec -n 4 xe-run ./enqueue_sycl [SIDE [STEPS]]
//
// Each step sums every cell's neighbours, and scales the grid so that its largest cell is 1. The
// result is checked against the same steps on one CPU.
#include <algorithm>
#include <array>
#include <xe_mpi_glue_sycl.hpp>

#include "sycl_support.hpp"

namespace {

float initial(int row, int column) { return (row * 31 + column * 17) % 101 * (row + 1) / 1e4F; }

float neighbours(const float* grid, size_t at, int width) {
  return grid[at - 1] + grid[at + 1] + grid[at - width] + grid[at + width];
}

void enqueue_exchange(const Rows& rows, float* grid, MPI_Comm comm) {
  const int width = rows.width;
  const auto row = [&](int index) { return grid + index * width; };
  std::array<MPI_Request, 4> requests{};
  MPIX_Irecv_enqueue(row(0), width, MPI_FLOAT, rows.above, 0, comm, &requests[0]);
  MPIX_Irecv_enqueue(row(rows.count + 1), width, MPI_FLOAT, rows.below, 0, comm, &requests[1]);
  MPIX_Isend_enqueue(row(1), width, MPI_FLOAT, rows.above, 0, comm, &requests[2]);
  MPIX_Isend_enqueue(row(rows.count), width, MPI_FLOAT, rows.below, 0, comm, &requests[3]);
  MPIX_Waitall_enqueue(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
}

std::vector<float> iterate_on_gpus(const Rows& rows, int steps) {
  xe_mpi::Stream stream(MPI_COMM_WORLD, sycl::queue(sycl::gpu_selector_v));
  sycl::queue& queue = stream.queue();
  const DeviceArray grid_memory(queue, rows.tabulate(initial));
  const DeviceArray sums_memory(queue, rows.tabulate(initial));
  const DeviceArray largest_of_step(queue, std::vector<float>(steps));
  float* const grid = grid_memory.get();
  float* const sums = sums_memory.get();
  for (int step = 0; step < steps; ++step) {
    float* const largest = largest_of_step.get() + step;
    queue.parallel_for(rows.inner(), [=](sycl::id<2> cell) {
      const size_t at = rows.at(cell);
      sums[at] = neighbours(grid, at, rows.width);
      sycl::atomic_ref<float, sycl::memory_order::relaxed, sycl::memory_scope::device>(*largest)
          .fetch_max(sums[at]);
    });
    MPIX_Allreduce_enqueue(MPI_IN_PLACE, largest, 1, MPI_FLOAT, MPI_MAX, stream.comm());
    queue.parallel_for(rows.inner(), [=](sycl::id<2> cell) {
      grid[rows.at(cell)] = sums[rows.at(cell)] / *largest;
    });
    enqueue_exchange(rows, grid, stream.comm());
  }
  stream.wait();
  return grid_memory.download();
}

std::vector<float> iterate_serially(const Rows& whole, int steps) {
  std::vector<float> grid = whole.tabulate(initial);
  std::vector<float> sums(grid.size());
  std::vector<size_t> inner;
  for (size_t i = 0; i < whole.inner().size(); ++i) {
    inner.push_back(whole.at({i / whole.side, i % whole.side}));
  }
  for (int step = 0; step < steps; ++step) {
    for (const size_t at : inner) sums[at] = neighbours(grid.data(), at, whole.width);
    const float largest = std::ranges::max(sums);
    for (const size_t at : inner) grid[at] = sums[at] / largest;
  }
  return grid;
}

bool iterate(const Rows& rows, int steps) {
  const std::vector<float> cells = iterate_on_gpus(rows, steps);
  const std::vector<float> serial = iterate_serially(Rows(rows.side, 0, 1), steps);
  return std::equal(
      cells.begin(), cells.end(), serial.begin() + rows.first * rows.width,
      [](float got, float wanted) { return std::abs(got - wanted) <= 1e-3F * wanted; });
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "enqueue_sycl", iterate); }
