// The application's side of one operation: a few ranges, each of any kind.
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

// False where the CPU cannot read the span, or would be slow.
bool read_by_cpu(std::byte* to, const gpu::Span& from);

// NOLINTNEXTLINE(bugprone-exception-escape): a move cannot overflow the segments.
class Memory {
 public:
  Memory() {}  // NOLINT(modernize-use-equals-default): that would zero the unused segments.
  explicit Memory(gpu::Span&& span) { append(std::move(span)); }
  explicit Memory(const gpu::Span& span) : Memory(gpu::Span(span)) {}

  // At most kMaxSegments times. Empty spans are dropped.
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

  // The longest contiguous run at `offset`, of at most `most` bytes.
  gpu::Span run_at(size_t offset, size_t most) const;
  Memory part(size_t offset, size_t size) const;

  // Copy the whole, using the CPU. False where that would be impossible or slow: part of it may
  // then have been copied, and a Bounce must do the job.
  bool gather(std::byte* to) const;
  bool scatter(const std::byte* from) const;

  // Falls back on the copy engine and waits for it: for calls that must have copied on return.
  Status gather_now(std::byte* to) const;

 private:
  boost::container::static_vector<gpu::Span, kMaxSegments> segments_;
  size_t size_ = 0;
  bool on_host_ = true;
};

}  // namespace xe::rdm
