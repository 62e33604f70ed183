// Sizes, read-only views of raw bytes, and copies of them.
#pragma once

#include <cstddef>
#include <cstring>
#include <optional>
#include <span>
#include <type_traits>

namespace xe {

using Bytes = std::span<const std::byte>;

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr size_t kGiB = 1024 * kMiB;
constexpr size_t kCacheLine = 64;

constexpr size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

inline Bytes bytes_at(const void* data, size_t size) {
  return {static_cast<const std::byte*>(data), size};
}

template <class T>
Bytes bytes_of(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return bytes_at(&value, sizeof value);
}

// Copies a T from the front of `bytes` and advances past it. Returns nullopt if too few are left.
template <class T>
std::optional<T> take(Bytes& bytes) {
  static_assert(std::is_trivially_copyable_v<T>);
  if (bytes.size() < sizeof(T)) return std::nullopt;
  T value;
  std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return value;
}

constexpr size_t kFewBytes = 32;

// Copies at most kFewBytes without calling memcpy, so that a fast path needs no stack frame. It
// makes two fixed-size moves, one from each end, which may overlap in the middle.
[[gnu::always_inline]] inline void copy_few_bytes(void* to, const void* from, size_t size) {
  auto* out = static_cast<char*>(to);
  const auto* in = static_cast<const char*>(from);
  const auto both_ends = [&](auto width) __attribute__((always_inline)) {
    std::memcpy(out, in, width);
    std::memcpy(out + size - width, in + size - width, width);
  };
  if (size - 8 <= 8) [[likely]] {  // From 8 to 16: a smaller size wraps around.
    both_ends(std::integral_constant<size_t, 8>());
  } else if (size > 16) {
    both_ends(std::integral_constant<size_t, 16>());
  } else if (size >= 4) {
    both_ends(std::integral_constant<size_t, 4>());
  } else if (size != 0) {
    both_ends(std::integral_constant<size_t, 1>());
    out[size / 2] = in[size / 2];
  }
}

// Like memcpy, but the pointers may be null if `size` is zero.
inline void copy_bytes(void* to, const void* from, size_t size) {
  if (size != 0) std::memcpy(to, from, size);
}

}  // namespace xe
