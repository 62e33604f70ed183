// Every simulated device's memory on one NVIDIA GPU, whose engines copy and compute.
#include <deque>

#include "core/state.hpp"
#include "cuda/cuda_api.hpp"
#include "kernels/compiler.hpp"
#include "memory/files.hpp"

namespace xe::sim {
namespace {

using namespace cuda;

template <int (*Api::*Destroy)(Handle)>
struct Destroyer {
  void operator()(Handle handle) const { (api().*Destroy)(handle); }
};

template <int (*Api::*Destroy)(Handle)>
using Owned = std::unique_ptr<void, Destroyer<Destroy>>;

// Descriptors and mappings keep the memory alive, so this is needed only while making them.
struct Physical {
  uint64_t handle = 0;

  ~Physical() {
    if (handle != 0) api().cuMemRelease(handle);
  }
};

struct CudaProgram : Program {
  Owned<&Api::cuModuleUnload> module;
  std::vector<Handle> functions;
};

class CudaExecutor : public Executor {
 public:
  CudaExecutor() {
    Handle stream = nullptr;
    CUDA_CALL(cuStreamCreate, &stream, kNonBlockingStream);
    stream_.reset(stream);
  }

  void copy(std::byte* to, const std::byte* from, size_t size) override {
    CUDA_CALL(cuMemcpyAsync, to, from, size, stream_.get());
  }

  // A longer pattern is written as columns, one for each of its bytes.
  void fill(std::byte* to, std::span<const std::byte> pattern, size_t size) override {
    const size_t pitch = pattern.size();
    if (pitch == 1) return CUDA_CALL(cuMemsetD8Async, to, pattern[0], size, stream_.get());
    for (size_t column = 0; column < std::min(pitch, size); ++column) {
      const size_t rows = (size - column + pitch - 1) / pitch;
      CUDA_CALL(cuMemsetD2D8Async, to + column, pitch, pattern[column], 1, rows, stream_.get());
    }
  }

  void launch(const Launch& launch) override {
    const auto& program = static_cast<const CudaProgram&>(*launch.program);
    CUDA_CALL(cuLaunchKernel, program.functions[launch.kernel], launch.groups[0], 1, 1,
              launch.group_size[0], 1, 1, 0, stream_.get(),
              launch.with_backing_addresses().argument_addresses().data(), nullptr);
  }

  void mark() override {
    Handle event = nullptr;
    CUDA_CALL(cuEventCreate, &event, kUntimedEvent);
    marks_.emplace_back(event);
    CUDA_CALL(cuEventRecord, event, stream_.get());
  }

  bool pass_mark() override {
    const int result = api().cuEventQuery(marks_.front().get());
    if (result == kNotReady) return false;
    check(result, "cuEventQuery");
    marks_.pop_front();
    return true;
  }

 private:
  Owned<&Api::cuStreamDestroy_v2> stream_;
  std::deque<Owned<&Api::cuEventDestroy_v2>> marks_;
};

class CudaBacking : public Backing {
 public:
  CudaBacking() { api(); }

  bool pieces_are_files() const override { return false; }
  size_t granularity() const override { return 2 * kMiB; }

  UniqueFd create(const std::string&, size_t size) override {
    const Allocation allocation;
    Physical memory;
    int fd = -1;
    CUDA_CALL(cuMemCreate, &memory.handle, size, &allocation, 0);
    CUDA_CALL(cuMemExportToShareableHandle, &fd, memory.handle, kPosixDescriptor, 0);
    return UniqueFd(fd);
  }

  std::shared_ptr<std::byte> map(std::span<const Piece> pieces) override {
    size_t size = 0;
    for (const Piece& piece : pieces) size += piece.size;
    Address next = nullptr;
    CUDA_CALL(cuMemAddressReserve, &next, size, 0, nullptr, 0);
    // Intel's driver never takes CPU addresses without a call of mmap.
    reserve_addresses(kPage, kPage);
    std::shared_ptr<std::byte> mapping(next, [size](Address first) {
      api().cuMemUnmap(first, size);
      api().cuMemAddressFree(first, size);
    });
    for (const Piece& piece : pieces) {
      Physical memory;
      CUDA_CALL(cuMemImportFromShareableHandle, &memory.handle, piece.fd.get(), kPosixDescriptor);
      CUDA_CALL(cuMemMap, next, piece.size, 0, memory.handle, 0);
      next += piece.size;
    }
    const Access access;
    CUDA_CALL(cuMemSetAccess, mapping.get(), size, &access, 1);
    return mapping;
  }

  std::shared_ptr<std::byte> pin(std::shared_ptr<std::byte> host, size_t size) override {
    CUDA_CALL(cuMemHostRegister_v2, host.get(), size, kPortableAndMapped);
    return {host.get(), [host](std::byte* first) { api().cuMemHostUnregister(first); }};
  }

  std::unique_ptr<Executor> open_executor() override { return std::make_unique<CudaExecutor>(); }

  std::shared_ptr<Program> load(const ze_module_desc_t& source) override {
    const std::string assembly =
        translate(std::as_bytes(std::span(source.pInputModule, source.inputSize)));
    auto program = std::make_shared<CudaProgram>();
    program->is_lowered = true;
    program->kernels = signatures_of(assembly);
    Handle module = nullptr;
    CUDA_CALL(cuModuleLoadData, &module, read_file(compile(assembly, Target::ptx)).c_str());
    program->module.reset(module);
    for (const Signature& kernel : program->kernels) {
      CUDA_CALL(cuModuleGetFunction, &program->functions.emplace_back(), module,
                kernel.name.c_str());
    }
    return program;
  }
};

}  // namespace

Backing& cuda_backing() { return the<CudaBacking>(); }

}  // namespace xe::sim
