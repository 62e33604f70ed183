// Buffers of our own that data passes through, and the copies into and out of them.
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

// What a pool lends.
struct Chunk {
  gpu::Buffer buffer;
  gpu::Device* device = nullptr;
  std::optional<gpu::SharedHandle> segment;
};

// Buffers of one kind and size. It has room for all of them, so that giving one back cannot fail.
struct Shelf {
  struct Idle {
    Chunk chunk;
    std::optional<Clock::time_point> since;  // Set by the first expiry that finds it here.
  };

  std::vector<Idle> idle;
  size_t buffers = 0;
};

// One buffer on loan, with at most one copy in flight between it and the application's memory.
class Bounce {
 public:
  Bounce() = default;
  Bounce(Shelf& shelf, Chunk&& chunk, size_t size)
      : shelf_(&shelf), chunk_(std::move(chunk)), size_(size) {}
  Bounce(Bounce&&) = default;
  Bounce& operator=(Bounce&& other) noexcept;
  ~Bounce() { reset(); }

  void reset() noexcept {
    if (*this) give_back();
  }

  explicit operator bool() const { return chunk_.buffer != nullptr; }
  gpu::Span span() const { return chunk_.buffer->part(0, size_); }
  std::byte* data() const { return chunk_.buffer->address; }
  const std::optional<gpu::SharedHandle>& segment() const { return chunk_.segment; }
  Bytes bytes() const { return {data(), size_}; }

  // The memory has the size that the buffer was taken with.
  Status start_fill(const Memory& from) { return start(from, true); }
  Status start_empty(const Memory& to) { return start(to, false); }
  Result<bool> done();

 private:
  Status start(const Memory& memory, bool filling);
  void give_back() noexcept;

  Shelf* shelf_ = nullptr;
  Chunk chunk_;
  size_t size_ = 0;
  std::array<std::unique_ptr<gpu::Work>, kMaxSegments> copies_;
};

// Keeps buffers warm, so that their registrations and imports stay cached too.
class BouncePool {
 public:
  // Exportable memory on `device`, or pinned host memory if it is null.
  // If `shared`, the host memory is a segment that the node's other processes can map.
  Result<Bounce> take(gpu::Device* device, size_t size, bool shared = false);

  // Frees the buffers that have been idle for FI_XE_VERBS_CACHE_IDLE.
  void expire(Clock::time_point now);

 private:
  std::map<std::tuple<gpu::Device*, size_t, bool>, Shelf> shelves_;
};

}  // namespace xe::rdm
