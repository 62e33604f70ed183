// Memory is the application's buffer for one operation: up to kMaxSegments ranges, each of which
// may be host or device memory.
#pragma once

#include <sys/uio.h>

#include <boost/container/static_vector.hpp>
#include <span>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "gpu/span.hpp"

namespace xe::rdm {

constexpr size_t kMaxSegments = 4;
constexpr size_t kMaxMessage = size_t{1} << 47;

// Copies `from` with the CPU. Returns false if the CPU cannot read it, or would be slow.
bool read_by_cpu(std::byte* to, const gpu::Span& from);

// NOLINTNEXTLINE(bugprone-exception-escape): a move cannot overflow the segments.
class Memory {
 public:
  Memory() {}  // NOLINT(modernize-use-equals-default): that would zero the unused segments.
  explicit Memory(gpu::Span&& span) { append(std::move(span)); }
  explicit Memory(const gpu::Span& span) : Memory(gpu::Span(span)) {}

  // Adds a segment, unless it is empty. It may be called at most kMaxSegments times.
  void append(gpu::Span&& span) {
    if (span.size == 0) return;
    size_ += span.size;
    on_host_ &= span.on_host();
    segments_.push_back(std::move(span));
  }

  void clear() {
    segments_.clear();
    size_ = 0;
    on_host_ = true;
  }

  size_t size() const { return size_; }
  bool on_host() const { return on_host_; }
  std::span<const gpu::Span> segments() const { return {segments_.data(), segments_.size()}; }

  // Returns the longest contiguous range that starts at `offset` and has at most `limit` bytes.
  gpu::Span run_at(size_t offset, size_t limit) const;
  Memory part(size_t offset, size_t size) const;

  // These copy the whole memory with the CPU. They return false if that is impossible or slow. A
  // part may have been copied by then, and the caller must use a Bounce.
  bool gather(std::byte* to) const;
  bool scatter(const std::byte* from) const;

  // These do the same, but fall back to the copy engine and wait for it. They serve calls whose
  // buffer may be reused as soon as they return, and writes that nothing may overtake.
  Status gather_now(std::byte* to) const;
  Status scatter_now(const std::byte* from) const;

  // Counts the device memory among the first `limit` bytes, which an eager packet has carried
  // through the host.
  void count_eager(size_t limit = kMaxMessage) const {
    if (!on_host_) count_device_part(limit);
  }

 private:
  void count_device_part(size_t limit) const;

  boost::container::static_vector<gpu::Span, kMaxSegments> segments_;
  size_t size_ = 0;
  bool on_host_ = true;
};

}  // namespace xe::rdm
