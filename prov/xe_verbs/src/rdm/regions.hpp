// The memory regions that a domain's application has registered. A region is only a description:
// nothing is pinned or exported until a transfer needs it. Every remote access is checked here,
// or against a grant that was made from it.
#pragma once

#include <rdma/fabric.h>

#include <memory>
#include <optional>
#include <unordered_map>

#include "gpu/host_pages.hpp"
#include "gpu/query_pointer.hpp"
#include "rdm/completion.hpp"
#include "rdm/memory.hpp"
#include "rdm/protocol_select.hpp"
#include "transport/rma.hpp"
#include "wire/packets.hpp"

namespace xe::rdm {

// Whether a buffer may be taken for host memory with no query. Only the CPU touches one this small.
inline bool is_small_host_buffer(const void* address, size_t size) {
  return !is_worth_remote_read(size) && gpu::HostPages::contains(address);
}

struct Region {
  bool holds(uint64_t offset, size_t length) const {
    return offset <= size && length <= size - offset;
  }
  // The sum is made in integers, because a region may begin at address zero.
  std::byte* at(uint64_t offset) const {
    return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(address) + offset);
  }

  std::byte* address = nullptr;
  size_t size = 0;
  // The address by which peers refer to the first byte.
  uint64_t remote_base = 0;
  uint64_t access = 0;
  gpu::Span dmabuf;                                 // Set for FI_MR_DMABUF.
  Cntr* writes = nullptr;                           // A counter bound to the region.
  std::optional<transport::ExposedRegion> exposed;  // Set by the first grant.
};

// A peer's access that has passed the checks. Closing the region waits until `region` is released.
struct Access {  // NOLINT(bugprone-exception-escape): as for Memory.
  std::shared_ptr<const Region> region;
  Memory memory;
};

class Regions {
 public:
  // Level Zero is started here, so that no transfer has to wait for it.
  Regions() { gpu::present(); }

  // Adds a region. Returns false if the key is in use.
  bool add(uint64_t key, const std::shared_ptr<Region>& region);
  void remove(uint64_t key);
  Region* find(uint64_t key) const {
    const auto found = by_key_.find(key);
    return found == by_key_.end() ? nullptr : found->second.get();
  }

  // Whether the application keeps the same memory behind a region until it closes it
  // (FI_MR_ALLOCATED). Only then can a region be granted.
  bool are_backed() const { return backed_; }
  void set_backed() { backed_ = true; }
  // Describes the whole region for the transports, the first time by asking what memory it is.
  Result<transport::ExposedRegion*> expose(Region& region) const;

  // Checks a peer's key, range and `rights`, which are FI_REMOTE_READ, FI_REMOTE_WRITE or both.
  Result<Access> access(const wire::Target& target, uint64_t rights) const;

  // Returns whether a pointer may be in a dma-buf, which only its descriptor shows.
  bool has_dmabufs() const { return dmabufs_ != 0; }

  // Returns a buffer's descriptor, or null. Descriptors are read only while some region is a
  // dma-buf, since nothing else needs them.
  const void* descriptor(void* const* descriptors, size_t index) const {
    return dmabufs_ != 0 && descriptors != nullptr ? descriptors[index] : nullptr;
  }
  // These find out what kind of memory the application's buffers are in.
  Result<Memory> query_pointer(std::span<const iovec> ranges, void* const* descriptors) const;
  Result<gpu::Span> query_pointer(const void* address, size_t size, const void* descriptor) const {
    if (dmabufs_ == 0 && is_small_host_buffer(address, size)) return gpu::host_span(address, size);
    return query_in_region(dmabufs_ != 0 ? static_cast<const Region*>(descriptor) : nullptr,
                           address, size);
  }

 private:
  Result<gpu::Span> query_in_region(const Region* region, const void* address, size_t size) const;

  bool backed_ = false;
  size_t dmabufs_ = 0;
  std::unordered_map<uint64_t, std::shared_ptr<Region>> by_key_;
};

}  // namespace xe::rdm
