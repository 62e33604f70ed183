// What registration needs of a NIC.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "common/error.hpp"
#include "topo/problem.hpp"

namespace xe::mr {

// The remote key only ever grants reading.
struct Keys {
  uint32_t local = 0;
  uint32_t remote = 0;
};

// The memory stays registered while this is held.
using Region = std::shared_ptr<const Keys>;

// What the NIC will do to the memory.
enum class Access { read, write };

// Page-aligned, and never empty.
struct Range {
  uintptr_t start = 0;
  uintptr_t end = 0;

  size_t size() const { return end - start; }
  bool contains(const Range& other) const { return start <= other.start && other.end <= end; }
  bool overlaps(const Range& other) const { return start < other.end && other.start < end; }
};

// Any thread may call it, and it outlives its regions. A failure's code is the call's errno.
class Registrar {
 public:
  virtual Result<Region> register_host(const Range& range, Access access) = 0;

  // The NIC addresses the buffer's first byte as `address`.
  virtual Result<Region> register_dmabuf(int fd, size_t size, uint64_t address) = 0;

  // Whether the NIC and its driver take dma-bufs at all.
  virtual topo::Check check_dmabuf() = 0;

  // As in topo::PciDevice.
  virtual const std::string& driver() const = 0;

 protected:
  ~Registrar() = default;
};

// The kernel says EPERM when the limit is zero.
inline bool is_out_of_locked_memory(int code) { return code == ENOMEM || code == EPERM; }

}  // namespace xe::mr
