// Heat diffusion in SYCL, with a halo exchange that overlaps the computation. The result is checked
// against the same steps on one CPU.
//
//   mpiexec -n 4 xe-run ./halo_sycl [SIDE [STEPS]]
#include <algorithm>
#include <array>

#include "sycl_support.hpp"

namespace {

float initial(int row, int column) { return (row * 31 + column * 17) % 101; }

float average(const float* grid, size_t at, int width) {
  return 0.25F * (grid[at - 1] + grid[at + 1] + grid[at - width] + grid[at + width]);
}

std::vector<float> diffuse_on_gpus(const Rows& rows, int steps) {
  sycl::queue queue(sycl::gpu_selector_v, sycl::property::queue::in_order());
  const DeviceArray even(queue, rows.tabulate(initial));
  const DeviceArray odd(queue, rows.tabulate(initial));
  const int width = rows.width;
  for (int step = 0; step < steps; ++step) {
    const float* const from = step % 2 == 0 ? even.get() : odd.get();
    float* const to = step % 2 == 0 ? odd.get() : even.get();
    const auto update = [&](int first, int count) {
      queue.parallel_for(sycl::range<2>(count, rows.side), [=](sycl::id<2> cell) {
        const size_t at = rows.at(cell) + first * width;
        to[at] = average(from, at, width);
      });
    };

    // MPI may have the outer rows once their kernels have finished.
    update(0, 1);
    update(rows.count - 1, 1);
    queue.wait_and_throw();
    std::array<MPI_Request, 4> requests{};
    const auto row = [&](int index) { return to + index * width; };
    MPI_Irecv(row(0), width, MPI_FLOAT, rows.above, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(row(rows.count + 1), width, MPI_FLOAT, rows.below, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(row(1), width, MPI_FLOAT, rows.above, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(row(rows.count), width, MPI_FLOAT, rows.below, 0, MPI_COMM_WORLD, &requests[3]);
    if (rows.count > 2) update(1, rows.count - 2);
    MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
  }
  return (steps % 2 == 0 ? even : odd).download();
}

std::vector<float> diffuse_serially(const Rows& whole, int steps) {
  std::vector<float> grid = whole.tabulate(initial);
  std::vector<float> next = grid;
  for (int step = 0; step < steps; ++step) {
    for (size_t row = 0; row < whole.inner()[0]; ++row) {
      for (size_t at = whole.at({row, 0}); at < whole.at({row, whole.inner()[1]}); ++at) {
        next[at] = average(grid.data(), at, whole.width);
      }
    }
    grid.swap(next);
  }
  return grid;
}

// The two compilers may add in different orders.
bool diffuse(const Rows& rows, int steps) {
  const std::vector<float> cells = diffuse_on_gpus(rows, steps);
  const std::vector<float> serial = diffuse_serially(Rows(rows.side, 0, 1), steps);
  return std::equal(cells.begin(), cells.end(), serial.begin() + rows.first * rows.width,
                    [](float got, float wanted) { return std::abs(got - wanted) < 1e-3F; });
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "halo_sycl", diffuse); }
