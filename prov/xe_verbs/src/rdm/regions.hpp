// The memory that a domain's application has registered. A region is only a description: nothing
// is pinned or exported until a transfer needs it, and every remote access is checked here.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <unordered_map>

#include "gpu/query_pointer.hpp"
#include "rdm/memory.hpp"
#include "rdm/reports.hpp"
#include "wire/packets.hpp"

namespace xe::rdm {

struct Region {
  std::byte* address = nullptr;
  size_t size = 0;
  uint64_t remote_base = 0;  // What peers call its first byte.
  uint64_t access = 0;
  gpu::Span dmabuf;         // Set for FI_MR_DMABUF.
  Tally* writes = nullptr;  // A counter bound to the region.
};

// A peer's checked access. While `region` is held, closing it waits.
struct Access {  // NOLINT(bugprone-exception-escape): as for Memory.
  std::shared_ptr<const Region> region;
  Memory memory;
};

class Regions {
 public:
  Regions();

  // False if the key is taken.
  bool add(uint64_t key, const std::shared_ptr<Region>& region);
  void remove(uint64_t key);

  // `rights` are FI_REMOTE_READ and FI_REMOTE_WRITE.
  Result<Access> access(const wire::Target& target, uint64_t rights) const;

  // Whether a pointer can be anything but host memory.
  bool needs_locating() const { return gpu_present_ || dmabufs_ != 0; }

  // Descriptors are looked at only while some region is a dma-buf. They may be null.
  const void* descriptor(void* const* descriptors, size_t index) const {
    return dmabufs_ != 0 && descriptors != nullptr ? descriptors[index] : nullptr;
  }
  Result<Memory> query_pointer(std::span<const iovec> ranges, void* const* descriptors) const;
  Result<gpu::Span> query_pointer(const void* address, size_t size, const void* descriptor) const {
    if (gpu_present_ && dmabufs_ == 0 && size <= kMaxMessage)
      return gpu::query_pointer(address, size);
    return locate_in(dmabufs_ != 0 ? static_cast<const Region*>(descriptor) : nullptr, address,
                     size);
  }

 private:
  Result<gpu::Span> locate_in(const Region* region, const void* address, size_t size) const;

  bool gpu_present_;
  size_t dmabufs_ = 0;
  std::unordered_map<uint64_t, std::shared_ptr<Region>> by_key_;
};

}  // namespace xe::rdm
