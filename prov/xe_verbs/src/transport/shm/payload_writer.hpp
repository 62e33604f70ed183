// Copies payloads into a ring. The consumer has those lines cached from the last lap. If its core
// is near, taking them back is cheap; if it is far, stores that bypass the caches are several times
// faster. The system's topology may not say which, and can change, so a copy is timed now and then.
#pragma once

#include <cstdint>

#include "common/bytes.hpp"

namespace xe::shm {

void copy_past_caches(std::byte* to, Bytes from);

class PayloadWriter {
 public:
  // On return the bytes are ordered before any later store.
  void write(std::byte* to, Bytes from) {
    if (from.size() < kMinBypassed) return copy_bytes(to, from.data(), from.size());
    write_large(to, from);
  }

  // Whether the next such payload gains from finding its lines in our cache.
  bool wants_lines_claimed(size_t size) const {
    return size < kMinBypassed || (!bypasses_ && until_trial_ != 0);
  }

 private:
  static constexpr size_t kMinBypassed = 2 * kKiB;

  void write_large(std::byte* to, Bytes from);

  bool bypasses_ = false;
  uint8_t until_trial_ = 0;
};

}  // namespace xe::shm
