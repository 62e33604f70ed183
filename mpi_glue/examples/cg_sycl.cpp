// Pipelined conjugate gradients in SYCL, after Ghysels and Vanroose. Each step has one
// MPI_Iallreduce, of device memory, which overlaps the product with the matrix.
//
//   mpiexec -n 4 xe-run ./cg_sycl [SIDE [STEPS]]
//
// It solves one implicit step of the heat equation. The right-hand side is made from a known
// solution, against which the result is checked. STEPS is the most that it may take.
#include <algorithm>

#include "sycl_support.hpp"

namespace {

constexpr float kDiagonal = 5;
constexpr float kReduction = 1e-5F;  // Of the residual's norm.

class Solver {
 public:
  explicit Solver(const Rows& rows) : rows_(rows) {}

  // Returns whether it converged.
  bool solve(const std::vector<float>& solution, int steps) {
    const DeviceArray known(queue_, solution);
    multiply(known.get(), r_.get());
    multiply(r_.get(), w_.get());
    float first_gamma = 0, last_gamma = 0, alpha = 0;
    for (int step = 0; step < steps; ++step) {
      local_dot_products();
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Iallreduce(MPI_IN_PLACE, dots_.get(), 2, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
      multiply(w_.get(), q_.get());
      MPI_Wait(&request, MPI_STATUS_IGNORE);

      const std::vector<float> dots = dots_.download();
      const float gamma = dots[0], delta = dots[1];
      if (step == 0) first_gamma = gamma;
      if (gamma <= kReduction * kReduction * first_gamma) return true;
      const float beta = step == 0 ? 0 : gamma / last_gamma;
      alpha = gamma / (step == 0 ? delta : delta - beta * gamma / alpha);
      last_gamma = gamma;
      advance(alpha, beta);
    }
    return false;
  }

  std::vector<float> result() const { return x_.download(); }

 private:
  // Fetches the neighbours' rows of `in`, and starts the product.
  void multiply(float* in, float* out) {
    const int width = rows_.width;
    queue_.wait_and_throw();
    MPI_Sendrecv(in + width, width, MPI_FLOAT, rows_.above, 0, in + (rows_.count + 1) * width,
                 width, MPI_FLOAT, rows_.below, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(in + rows_.count * width, width, MPI_FLOAT, rows_.below, 0, in, width, MPI_FLOAT,
                 rows_.above, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    queue_.parallel_for(rows_.inner(), [=, rows = rows_](sycl::id<2> cell) {
      const size_t at = rows.at(cell);
      out[at] = kDiagonal * in[at] - in[at - 1] - in[at + 1] - in[at - width] - in[at + width];
    });
  }

  // The kernel has finished when this returns, as MPI requires of a buffer.
  void local_dot_products() {
    const sycl::property::reduction::initialize_to_identity anew;
    queue_.parallel_for(
        rows_.inner(), sycl::reduction(dots_.get(), sycl::plus<float>(), anew),
        sycl::reduction(dots_.get() + 1, sycl::plus<float>(), anew),
        [rows = rows_, r = r_.get(), w = w_.get()](sycl::id<2> cell, auto& gamma, auto& delta) {
          const size_t at = rows.at(cell);
          gamma += r[at] * r[at];
          delta += w[at] * r[at];
        });
    queue_.wait_and_throw();
  }

  void advance(float alpha, float beta) {
    float *x = x_.get(), *r = r_.get(), *w = w_.get(), *q = q_.get();
    float *p = p_.get(), *s = s_.get(), *z = z_.get();
    queue_.parallel_for(rows_.inner(), [=, rows = rows_](sycl::id<2> cell) {
      const size_t at = rows.at(cell);
      z[at] = q[at] + beta * z[at];
      s[at] = w[at] + beta * s[at];
      p[at] = r[at] + beta * p[at];
      x[at] += alpha * p[at];
      r[at] -= alpha * s[at];
      w[at] -= alpha * z[at];
    });
  }

  DeviceArray zeros() {
    return {queue_, rows_.tabulate([](int, int) { return 0.0F; })};
  }

  Rows rows_;
  sycl::queue queue_{sycl::gpu_selector_v, sycl::property::queue::in_order()};
  // x is the solution, r the residual and p the direction. With A the matrix, w is Ar, q is Aw,
  // s is Ap and z is As.
  DeviceArray x_ = zeros(), r_ = zeros(), p_ = zeros();
  DeviceArray w_ = zeros(), q_ = zeros(), s_ = zeros(), z_ = zeros();
  DeviceArray dots_{queue_, {0, 0}};
};

bool solve(const Rows& rows, int steps) {
  const std::vector<float> solution = rows.tabulate([&](int row, int column) {
    const bool on_edge = std::min(row, column) == 0 || std::max(row, column) > rows.side;
    return on_edge ? 0.0F : (row * 31 + column * 17) % 101 / 100.0F;
  });
  Solver solver(rows);
  if (!solver.solve(solution, steps)) return false;
  const std::vector<float> result = solver.result();
  return std::equal(result.begin() + rows.width, result.end() - rows.width,
                    solution.begin() + rows.width,
                    [](float got, float wanted) { return std::abs(got - wanted) < 1e-3F; });
}

}  // namespace

int main(int argc, char** argv) { return run_example(argc, argv, "cg_sycl", solve); }
