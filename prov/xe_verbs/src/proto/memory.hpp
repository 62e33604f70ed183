// The application's side of one operation: a few ranges, each of any kind.
#pragma once

#include <sys/uio.h>

#include <array>
#include <span>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "gpu/span.hpp"

namespace xe::proto {

constexpr size_t kMostSegments = 4;
constexpr size_t kLargestMessage = size_t{1} << 47;

class Memory {
 public:
  Memory() = default;
  explicit Memory(gpu::Span span) { append(std::move(span)); }

  // At most kMostSegments times. Empty spans are dropped.
  void append(gpu::Span span);

  size_t size() const { return size_; }
  bool on_host() const { return on_host_; }
  std::span<const gpu::Span> segments() const { return {segments_.data(), count_}; }

  // The longest contiguous run at `offset`, of at most `most` bytes.
  gpu::Span run_at(size_t offset, size_t most) const;
  Memory part(size_t offset, size_t size) const;

  // Copy the whole, using the CPU. False where that would be impossible or slow: part of it may
  // then have been copied, and a BounceCopy must do the job.
  bool gather(std::byte* to) const;
  bool scatter(const std::byte* from) const;

  // Falls back on the copy engine and waits for it: for calls that must have copied on return.
  Status gather_now(std::byte* to) const;

 private:
  std::array<gpu::Span, kMostSegments> segments_;
  size_t size_ = 0;
  uint8_t count_ = 0;
  bool on_host_ = true;
};

}  // namespace xe::proto
