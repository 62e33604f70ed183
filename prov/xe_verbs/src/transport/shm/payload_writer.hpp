// Copies payloads into a ring's data area, with ordinary or with non-temporal stores.
//
// The consumer still has the destination's cache lines from the last time around the ring. If its
// core is near, taking them back is cheap. If it is far, non-temporal stores are several times
// faster. The reported topology may not say which holds, and processes migrate, so both ways are
// timed now and then.
#pragma once

#include <cstdint>

#include "common/bytes.hpp"

namespace xe::shm {

// Copies with non-temporal stores, then fences them. It is a plain copy on other than x86-64.
void copy_non_temporal(std::byte* to, Bytes from);

class PayloadWriter {
 public:
  // Copies `from` to `to`. A later release store publishes the bytes, whichever way was used.
  void write(std::byte* to, Bytes from) {
    if (from.size() < kMinNonTemporal) return copy_bytes(to, from.data(), from.size());
    write_large(to, from);
  }

  // Whether to prefetch the destination of the next payload of `size` bytes. That would be wasted
  // on non-temporal stores, and would distort a timing.
  bool wants_prefetch(size_t size) const {
    return size < kMinNonTemporal || (!non_temporal_ && until_probe_ != 0);
  }

  bool is_non_temporal() const { return non_temporal_; }

 private:
  static constexpr size_t kMinNonTemporal = 2 * kKiB;

  void write_large(std::byte* to, Bytes from);

  bool non_temporal_ = false;
  uint8_t until_probe_ = 0;  // Large payloads to write before the next one is timed.
};

}  // namespace xe::shm
