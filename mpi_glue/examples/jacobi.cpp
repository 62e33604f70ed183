// Jacobi iteration on a grid in GPU memory, checked against the same iteration on one CPU.
//
//   mpiexec -n 4 xe-run ./jacobi [SIDE [ITERATIONS]]
//
// Each rank holds some of the columns, so a halo is strided. The MPI calls are those of a host
// program: they are simply given device pointers.
#include <level_zero/ze_api.h>
#include <mpi.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr uint32_t kKernel[] = {
#include "examples/jacobi.words"
};

void check(ze_result_t result, const char* call) {
  if (result == ZE_RESULT_SUCCESS) return;
  std::fprintf(stderr, "jacobi: %s failed with 0x%x\n", call, result);
  MPI_Abort(MPI_COMM_WORLD, 1);
}
#define ZE(function, ...) check(function(__VA_ARGS__), #function)

template <class T>
T described(ze_structure_type_t type) {
  T value{};
  value.stype = type;
  return value;
}

// The first GPU. Every call returns when its work is done, as MPI requires of a buffer.
class Gpu {
 public:
  Gpu() {
    uint32_t one = 1;
    ze_driver_handle_t driver = nullptr;
    ZE(zeInit, ZE_INIT_FLAG_GPU_ONLY);
    ZE(zeDriverGet, &one, &driver);
    ZE(zeDeviceGet, driver, &one, &device_);
    const auto context = described<ze_context_desc_t>(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
    ZE(zeContextCreate, driver, &context, &context_);
    auto queue = described<ze_command_queue_desc_t>(ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
    queue.mode = ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS;
    ZE(zeCommandListCreateImmediate, context_, device_, &queue, &list_);
    auto module = described<ze_module_desc_t>(ZE_STRUCTURE_TYPE_MODULE_DESC);
    module.format = ZE_MODULE_FORMAT_IL_SPIRV;
    module.inputSize = sizeof kKernel;
    module.pInputModule = reinterpret_cast<const uint8_t*>(kKernel);
    ZE(zeModuleCreate, context_, device_, &module, &module_, nullptr);
    auto kernel = described<ze_kernel_desc_t>(ZE_STRUCTURE_TYPE_KERNEL_DESC);
    kernel.pKernelName = "relax";
    ZE(zeKernelCreate, module_, &kernel, &kernel_);
    ZE(zeKernelSetGroupSize, kernel_, kGroup, 1, 1);
  }
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() {
    for (void* memory : allocations_) zeMemFree(context_, memory);
    zeKernelDestroy(kernel_);
    zeModuleDestroy(module_);
    zeCommandListDestroy(list_);
    zeContextDestroy(context_);
  }

  float* upload(const std::vector<float>& values) {
    const auto memory =
        described<ze_device_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
    void*& address = allocations_.emplace_back();
    ZE(zeMemAllocDevice, context_, &memory, values.size() * sizeof(float), 0, device_, &address);
    copy(address, values.data(), values.size());
    return static_cast<float*>(address);
  }

  void copy(void* to, const void* from, size_t count) {
    ZE(zeCommandListAppendMemoryCopy, list_, to, from, count * sizeof(float), nullptr, 0, nullptr);
  }

  void relax(const float* from, float* to, int height, int width) {
    ZE(zeKernelSetArgumentValue, kernel_, 0, sizeof from, static_cast<const void*>(&from));
    ZE(zeKernelSetArgumentValue, kernel_, 1, sizeof to, static_cast<const void*>(&to));
    ZE(zeKernelSetArgumentValue, kernel_, 2, sizeof height, &height);
    ZE(zeKernelSetArgumentValue, kernel_, 3, sizeof width, &width);
    const ze_group_count_t groups{uint32_t(height * width + kGroup - 1) / kGroup, 1, 1};
    ZE(zeCommandListAppendLaunchKernel, list_, kernel_, &groups, nullptr, 0, nullptr);
  }

 private:
  static constexpr int kGroup = 64;
  ze_device_handle_t device_ = nullptr;
  ze_context_handle_t context_ = nullptr;
  ze_command_list_handle_t list_ = nullptr;
  ze_module_handle_t module_ = nullptr;
  ze_kernel_handle_t kernel_ = nullptr;
  std::vector<void*> allocations_;
};

// Some of a grid's columns, with a border all round.
struct Strip {
  int height;
  int width;
  int first_column;

  std::vector<float> initial() const {
    std::vector<float> cells;
    for (int row = 0; row < height; ++row) {
      for (int column = first_column; column < first_column + width; ++column) {
        cells.push_back(float((row * 31 + column * 17) % 101));
      }
    }
    return cells;
  }
};

std::vector<float> solve_on_gpus(const Strip& strip, int iterations, int left, int right) {
  const auto [height, width, first_column] = strip;
  std::vector<float> cells = strip.initial();
  Gpu gpu;
  float* grid = gpu.upload(cells);
  float* next = gpu.upload(cells);

  MPI_Datatype column = MPI_DATATYPE_NULL;
  MPI_Type_vector(height, 1, width, MPI_FLOAT, &column);
  MPI_Type_commit(&column);
  for (int i = 0; i < iterations; ++i) {
    gpu.relax(grid, next, height, width);
    std::swap(grid, next);
    std::array<MPI_Request, 4> requests{};
    MPI_Irecv(grid, 1, column, left, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(grid + width - 1, 1, column, right, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(grid + 1, 1, column, left, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(grid + width - 2, 1, column, right, 0, MPI_COMM_WORLD, &requests[3]);
    MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
  }
  MPI_Type_free(&column);
  gpu.copy(cells.data(), grid, cells.size());
  return cells;
}

std::vector<float> solve_serially(const Strip& whole, int iterations) {
  std::vector<float> grid = whole.initial();
  std::vector<float> next = grid;
  const int width = whole.width;
  for (int i = 0; i < iterations; ++i) {
    for (int row = 1; row < whole.height - 1; ++row) {
      for (int at = row * width + 1; at < (row + 1) * width - 1; ++at) {
        next[at] = 0.25F * (grid[at - 1] + grid[at + 1] + grid[at - width] + grid[at + width]);
      }
    }
    grid.swap(next);
  }
  return grid;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int side = argc > 1 ? std::atoi(argv[1]) : 512;
  const int iterations = argc > 2 ? std::atoi(argv[2]) : 100;
  if (side < ranks || side > 32768 || iterations < 1) {
    if (rank == 0) std::fprintf(stderr, "usage: jacobi [SIDE (%d to 32768) [ITERATIONS]]\n", ranks);
    MPI_Finalize();
    return 2;
  }

  const int first = side * rank / ranks;
  const Strip strip{side + 2, side * (rank + 1) / ranks - first + 2, first};
  const std::vector<float> cells =
      solve_on_gpus(strip, iterations, rank > 0 ? rank - 1 : MPI_PROC_NULL,
                    rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL);

  const std::vector<float> serial = solve_serially({side + 2, side + 2, 0}, iterations);
  int wrong = 0;
  for (size_t at = 0; at < cells.size(); ++at) {
    wrong += cells[at] != serial[at / strip.width * (side + 2) + first + at % strip.width] ? 1 : 0;
  }
  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  if (rank == 0 && wrong == 0) std::puts("jacobi: the result matches the serial one");
  if (rank == 0 && wrong != 0)
    std::printf("jacobi: %d cells differ from the serial result\n", wrong);
  MPI_Finalize();
  return wrong == 0 ? 0 : 1;
}
