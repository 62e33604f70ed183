// The memory that a domain's application has registered. A region is only a description: nothing
// is pinned or exported until a transfer needs it, and every remote access is checked here.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <unordered_map>

#include "proto/memory.hpp"
#include "proto/reports.hpp"
#include "wire/packets.hpp"

namespace xe::proto {

struct Region {
  std::byte* address = nullptr;
  size_t size = 0;
  uint64_t remote_base = 0;  // What peers call its first byte.
  uint64_t access = 0;
  gpu::Span dmabuf;         // Set for FI_MR_DMABUF.
  Tally* writes = nullptr;  // A counter bound to the region.
};

// A peer's checked access. While `region` is held, closing it waits.
struct Access {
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

  // `descriptors` may be null, and is looked at only while some region is a dma-buf.
  Result<Memory> locate(std::span<const iovec> ranges, void* const* descriptors) const;

 private:
  Result<gpu::Span> locate(void* address, size_t size, const Region* region) const;

  bool gpu_present_;
  size_t dmabufs_ = 0;
  std::unordered_map<uint64_t, std::shared_ptr<Region>> by_key_;
};

}  // namespace xe::proto
