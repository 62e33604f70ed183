// What the test programs share: checks, and buffers in any kind of memory.
#pragma once

#include <mpi.h>

#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "ze_app.hpp"

namespace test {

#define EXPECT(condition) ::test::expect(condition, #condition, __FILE__, __LINE__)

inline int rank_in(MPI_Comm comm = MPI_COMM_WORLD) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

inline int ranks_in(MPI_Comm comm = MPI_COMM_WORLD) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

inline void expect(bool holds, const char* text, const char* file, int line) {
  if (!holds)
    throw std::runtime_error(std::string(file) + ":" + std::to_string(line) + ": " + text);
}

inline int class_of(int code) {
  int error_class = 0;
  MPI_Error_class(code, &error_class);
  return error_class;
}

inline std::string text_of(int code) {
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return text.substr(0, length);
}

// Without a kind it is on the heap, and needs no GPU.
class Memory {
 public:
  Memory(const ze_app::Gpu* gpu, std::optional<ze_app::Kind> kind,
         const std::vector<uint8_t>& bytes)
      : gpu_(kind ? gpu : nullptr), size_(bytes.size()) {
    if (kind) {
      usm_ = gpu->alloc(size_ + 1, *kind);
    } else {
      heap_.resize(size_ + 1);
    }
    write(bytes);
  }
  Memory(const ze_app::Gpu& gpu, const std::vector<uint8_t>& bytes)
      : Memory(&gpu, ze_app::Kind::device, bytes) {}

  uint8_t* get() { return gpu_ != nullptr ? usm_.get() : heap_.data(); }
  size_t size() const { return size_; }

  void write(const std::vector<uint8_t>& bytes) {
    if (gpu_ != nullptr) return gpu_->upload(get(), bytes);
    std::copy(bytes.begin(), bytes.end(), get());
  }
  template <class T = uint8_t>
  std::vector<T> read() {
    const size_t count = size_ / sizeof(T);
    if (gpu_ != nullptr) return gpu_->download<T>(get(), count);
    const auto* first = reinterpret_cast<const T*>(get());
    return {first, first + count};
  }

 private:
  const ze_app::Gpu* gpu_;
  size_t size_;
  ze_app::Memory usm_;
  std::vector<uint8_t> heap_;
};

template <class T>
std::vector<uint8_t> bytes_of(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const uint8_t*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

// Runs a test program's body, and ends the job if it throws.
template <class Body>
int run_rank(Body body) {
  try {
    body();
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "failed: %s\n", error.what());
    return MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

}  // namespace test
