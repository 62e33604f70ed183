// Buffers in any kind of memory, for the glue's test programs.
#pragma once

#include <mpi.h>

#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "fabtests/support/mpi_scenario.hpp"
#include "ze_app.hpp"

namespace test {

// A buffer with given contents. Without a kind it is on the heap, and needs no GPU.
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

}  // namespace test
