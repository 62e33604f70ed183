// Bounce buffers: the provider's own memory, through which data passes when the application's
// memory cannot be used directly, and the copies into and out of it.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "gpu/buffer.hpp"
#include "gpu/copy.hpp"
#include "gpu/share.hpp"
#include "rdm/memory.hpp"
#include "util/async_thread.hpp"

namespace xe::rdm {

// The memory of one bounce buffer, with its device or its shared segment if it has one.
struct BounceBuffer {
  gpu::Buffer memory;
  gpu::Device* device = nullptr;
  std::optional<gpu::SharedHandle> segment;
};

// The idle buffers of one kind and size. `idle` has capacity for all `buffers` that exist, so
// returning one never allocates.
struct FreeList {
  struct Idle {
    BounceBuffer buffer;
    std::optional<Clock::time_point> since;  // Set by the first expiry that finds it here.
  };

  std::vector<Idle> idle;
  size_t buffers = 0;
};

// Holds a buffer from the pool, and returns it on destruction. At most one copy between it and the
// application's memory is in flight at a time.
class Bounce {
 public:
  Bounce() = default;
  Bounce(FreeList& free_list, BounceBuffer&& buffer, size_t size)
      : free_list_(&free_list), buffer_(std::move(buffer)), size_(size) {}
  Bounce(Bounce&&) = default;
  Bounce& operator=(Bounce&& other) noexcept;
  ~Bounce() { reset(); }

  void reset() noexcept {
    if (*this) release();
  }

  explicit operator bool() const { return buffer_.memory != nullptr; }
  gpu::Span span() const { return buffer_.memory->part(0, size_); }
  std::byte* data() const { return buffer_.memory->address; }
  const std::optional<gpu::SharedHandle>& segment() const { return buffer_.segment; }
  Bytes bytes() const { return {data(), size_}; }

  // These start a copy from or to memory of the size that the buffer was taken with.
  Status start_copy_in(const Memory& from) { return start(from, true); }
  Status start_copy_out(const Memory& to) { return start(to, false); }
  // Returns whether the copy has finished. It never blocks.
  Result<bool> done();

 private:
  Status start(const Memory& memory, bool filling);
  void release() noexcept;

  FreeList* free_list_ = nullptr;
  BounceBuffer buffer_;
  size_t size_ = 0;
  std::array<std::unique_ptr<gpu::Work>, kMaxSegments> copies_;
};

// Reuses bounce buffers, so that their MRs and peers' imports of them stay cached too.
class BouncePool {
 public:
  // Returns exportable memory on `device`, or pinned host memory if that is null. If `shared`, the
  // host memory is a segment that other processes on the node can map.
  Result<Bounce> take(gpu::Device* device, size_t size, bool shared = false);

  // Frees the buffers that have been idle for FI_XE_VERBS_CACHE_IDLE.
  void expire(Clock::time_point now);

 private:
  std::map<std::tuple<gpu::Device*, size_t, bool>, FreeList> free_lists_;
};

}  // namespace xe::rdm
