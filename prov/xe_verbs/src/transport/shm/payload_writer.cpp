#include "transport/shm/payload_writer.hpp"

#include <algorithm>
#include <chrono>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace xe::shm {
namespace {

std::chrono::steady_clock::time_point now_that_stores_are_done() {
#ifdef __x86_64__
  _mm_mfence();
#endif
  return std::chrono::steady_clock::now();
}

}  // namespace

void copy_past_caches(std::byte* to, Bytes from) {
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
  _mm_sfence();  // Such stores are not otherwise ordered.
#else
  copy_bytes(to, from.data(), from.size());
#endif
}

void PayloadWriter::write_large(std::byte* to, Bytes from) {
  constexpr uint8_t kPayloadsBetweenTrials = 63;
  constexpr size_t kMaxTrial = 2 * kKiB;
  if (until_trial_-- == 0) {
    until_trial_ = kPayloadsBetweenTrials;
    const size_t size = std::min(from.size() / 2, kMaxTrial);
    const auto start = now_that_stores_are_done();
    copy_past_caches(to, from.first(size));
    const auto middle = now_that_stores_are_done();
    copy_bytes(to + size, from.data() + size, size);
    const auto end = now_that_stores_are_done();
    // In doubt the caches win, since the consumer reads from them faster too.
    bypasses_ = 2 * (end - middle) > 3 * (middle - start);
    to += 2 * size;
    from = from.subspan(2 * size);
  }
  bypasses_ ? copy_past_caches(to, from) : copy_bytes(to, from.data(), from.size());
}

}  // namespace xe::shm
