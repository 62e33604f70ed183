// Allocates, fills and verifies the kind of memory that a rank measures with. For plain host memory
// it never starts Level Zero.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "harness/options.hpp"
#include "ze_app.hpp"

namespace xe::bench {

// Must not outlive its Memory.
using Buffer = std::shared_ptr<uint8_t>;

class Memory {
 public:
  Memory(const Options& options, int local_rank);

  Buffer allocate(size_t size) const;
  void write(void* to, const std::vector<uint8_t>& bytes) const;
  std::vector<uint8_t> read(const void* from, size_t size) const;
  // Throws, naming the first wrong byte.
  void expect(const void* buffer, const std::vector<uint8_t>& bytes) const;

  // Null for plain host memory.
  const ze_app::Gpu* gpu() const { return gpu_.get(); }
  size_t device_index() const { return device_index_; }
  std::string device_name() const;
  bool simulated() const { return simulated_; }

 private:
  std::unique_ptr<ze_app::Gpu> gpu_;
  ze_app::Kind kind_ = ze_app::Kind::device;
  size_t device_index_ = 0;
  bool simulated_ = false;
};

}  // namespace xe::bench
