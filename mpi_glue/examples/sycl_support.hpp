// What the SYCL examples share: device memory, each rank's rows of a grid, and `main`.
#pragma once

#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <sycl/sycl.hpp>
#include <vector>

class DeviceArray {
 public:
  DeviceArray(sycl::queue& queue, const std::vector<float>& values)
      : queue_(queue), size_(values.size()), data_(sycl::malloc_device<float>(size_, queue)) {
    if (data_ == nullptr) throw std::runtime_error("the GPU has too little memory");
    queue.copy(values.data(), data_, size_).wait();
  }
  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() { sycl::free(data_, queue_); }

  float* get() const { return data_; }

  std::vector<float> download() const {
    std::vector<float> values(size_);
    queue_.copy(data_, values.data(), size_).wait();
    return values;
  }

 private:
  sycl::queue& queue_;
  size_t size_;
  float* data_;
};

// Some rows of a square grid, with a border of one cell all round. The border holds the
// neighbours' rows, or the grid's fixed edge.
struct Rows {
  Rows(int grid_side, int rank, int ranks)
      : side(grid_side),
        width(side + 2),
        first(side * rank / ranks),
        count(side * (rank + 1) / ranks - first),
        above(rank > 0 ? rank - 1 : MPI_PROC_NULL),
        below(rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL) {}

  sycl::range<2> inner() const { return sycl::range<2>(count, side); }
  size_t at(sycl::id<2> inner_cell) const {
    return (inner_cell[0] + 1) * width + inner_cell[1] + 1;
  }

  // Calls `value` with each cell's row and column in the whole grid, whose edge is at 0.
  std::vector<float> tabulate(auto value) const {
    std::vector<float> cells;
    for (int row = first; row < first + count + 2; ++row) {
      for (int column = 0; column < width; ++column) cells.push_back(value(row, column));
    }
    return cells;
  }

  int side, width, first, count, above, below;
};

// Runs `example(rows, steps)` on every rank. It returns whether this rank's result is right.
inline int run_example(int argc, char** argv, const char* name, bool (*example)(const Rows&, int)) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int side = argc > 1 ? std::atoi(argv[1]) : 256;
  const int steps = argc > 2 ? std::atoi(argv[2]) : 50;
  if (side < ranks || side > 32768 || steps < 1) {
    if (rank == 0) std::fprintf(stderr, "usage: %s [SIDE (%d to 32768) [STEPS]]\n", name, ranks);
    MPI_Finalize();
    return 2;
  }
  int right = 0;
  try {
    right = example(Rows(side, rank, ranks), steps);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", name, error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
  if (rank == 0) std::printf("%s: the result is %s\n", name, right ? "right" : "wrong");
  MPI_Finalize();
  return right ? 0 : 1;
}
