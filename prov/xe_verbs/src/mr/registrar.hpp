// The types of memory registration, and the interface by which the caches ask a NIC for a memory
// region (MR). They let this layer be built and tested without libibverbs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "common/error.hpp"
#include "topo/pci.hpp"
#include "topo/problem.hpp"

namespace xe::gpu {
class Device;
}

namespace xe::mr {

// The keys of an MR. The rkey of a cached MR grants only remote reads.
struct MrKeys {
  uint32_t lkey = 0;
  uint32_t rkey = 0;
};

// A counted reference to an MR. The memory stays registered while one is held.
using MrRef = std::shared_ptr<const MrKeys>;

// Whether the local NIC will only read the memory, or also write to it.
enum class Access { read, write };

// A range of virtual addresses, without `end`. One that is registered is page-aligned and not
// empty.
struct Range {
  uintptr_t start = 0;
  uintptr_t end = 0;

  size_t size() const { return end - start; }
  bool contains(const Range& other) const { return start <= other.start && other.end <= end; }
  bool overlaps(const Range& other) const { return start < other.end && other.start < end; }
};

// A NIC, as the caches see it. Any thread may call it, and it outlives its MRs. The code of a
// failure is the verb's errno.
class Registrar {
 public:
  virtual Result<MrRef> register_host(const Range& range, Access access) = 0;

  // Returns whether it is harmless to register host pages that the application has not passed.
  virtual bool may_register_more() const { return true; }

  // Registers a whole dma-buf. Work requests will address its first byte as `address`.
  virtual Result<MrRef> register_dmabuf(int fd, size_t size, uint64_t address) = 0;

  // Returns a problem if the NIC or its driver cannot register dma-bufs at all.
  virtual topo::Check check_dmabuf() = 0;

  // Has the NIC write a few bytes to the GPU and read them back. It fails with FI_EIO if the NIC
  // cannot, or the bytes are wrong. Any other failure settles nothing.
  virtual Status try_transfer(gpu::Device& device) = 0;

  // Returns where the NIC is, and the name of its kernel driver.
  virtual const topo::PciDevice& pci() const = 0;

 protected:
  ~Registrar() = default;
};

// Returns whether an errno means that the locked-memory limit was reached. The kernel answers EPERM
// if the limit is zero.
inline bool is_out_of_locked_memory(int code) { return code == ENOMEM || code == EPERM; }

}  // namespace xe::mr
