// The non-temporal copy, and the timing that decides when to use it.
#include "transport/shm/payload_writer.hpp"

#include <algorithm>
#include <chrono>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace xe::shm {
namespace {

// Reads the clock once all earlier stores have completed.
std::chrono::steady_clock::time_point time_after_stores() {
#ifdef __x86_64__
  _mm_mfence();
#endif
  return std::chrono::steady_clock::now();
}

}  // namespace

void copy_non_temporal(std::byte* to, Bytes from) {
#ifdef __x86_64__
  const size_t head = std::min(from.size(), -reinterpret_cast<uintptr_t>(to) % kCacheLine);
  copy_bytes(to, from.data(), head);
  size_t done = head;
  for (; done + kCacheLine <= from.size(); done += kCacheLine) {
    const auto* in = reinterpret_cast<const __m128i*>(from.data() + done);
    auto* out = reinterpret_cast<__m128i*>(to + done);
#pragma GCC unroll 4
    for (size_t i = 0; i < kCacheLine / sizeof *out; ++i) {
      _mm_stream_si128(out + i, _mm_loadu_si128(in + i));
    }
  }
  copy_bytes(to + done, from.data() + done, from.size() - done);
  _mm_sfence();  // A release store does not order non-temporal stores.
#else
  copy_bytes(to, from.data(), from.size());
#endif
}

// One payload in 64 is a probe: its first part is copied in one way and its second in the other,
// and the times decide for the payloads that follow.
void PayloadWriter::write_large(std::byte* to, Bytes from) {
  constexpr uint8_t kPayloadsBetweenProbes = 63;
  constexpr size_t kMaxProbeSize = 2 * kKiB;
  if (until_probe_-- == 0) {
    until_probe_ = kPayloadsBetweenProbes;
    const size_t size = std::min(from.size() / 2, kMaxProbeSize);
    const auto start = time_after_stores();
    copy_non_temporal(to, from.first(size));
    const auto middle = time_after_stores();
    copy_bytes(to + size, from.data() + size, size);
    const auto end = time_after_stores();
    // Non-temporal stores must be 1.5 times as fast to win, since they slow the consumer's reads.
    non_temporal_ = 2 * (end - middle) > 3 * (middle - start);
    to += 2 * size;
    from = from.subspan(2 * size);
  }
  non_temporal_ ? copy_non_temporal(to, from) : copy_bytes(to, from.data(), from.size());
}

}  // namespace xe::shm
