// What reductions must give, worked out one element at a time and without the product's code.
#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "kernels/kernels.hpp"

namespace reference {

using xe::glue::kernels::Operation;
using xe::glue::kernels::Reduction;
using xe::glue::kernels::Type;
using Bytes = std::vector<uint8_t>;

// A 16-bit floating format, by its definition.
struct Format {
  int fraction_bits;

  int bias() const { return (1 << (14 - fraction_bits)) - 1; }
  int infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }

  float decode(uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    const int exponent = magnitude >> fraction_bits;
    const int digits = magnitude - (exponent > 0 ? (exponent - 1) << fraction_bits : 0);
    double value = std::ldexp(digits, std::max(exponent, 1) - bias() - fraction_bits);
    if (magnitude >= infinity()) value = magnitude == infinity() ? INFINITY : NAN;
    return static_cast<float>((bits & 0x8000) != 0 ? -value : value);
  }

  uint16_t encode(float value) const {
    if (std::isnan(value)) return 0x7fff;
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isinf(value)) return sign | infinity();
    const int exponent = std::max(std::ilogb(value), 1 - bias());
    const int digits = static_cast<int>(std::nearbyint(
        std::ldexp(std::fabs(static_cast<double>(value)), fraction_bits - exponent)));
    return sign | std::min(((exponent + bias() - 1) << fraction_bits) + digits, infinity());
  }
};

inline Format format_of(Type type) { return {type == Type::f16 ? 10 : 7}; }

template <class T>
T read(const Bytes& bytes, size_t index) {
  T value;
  std::memcpy(&value, &bytes[index * sizeof value], sizeof value);
  return value;
}

template <class T>
void write(Bytes& bytes, size_t index, T value) {
  std::memcpy(&bytes[index * sizeof value], &value, sizeof value);
}

template <class T>
T combine(Operation operation, T a, T b) {
  if (operation == Operation::min) return std::min(a, b);
  if (operation == Operation::max) return std::max(a, b);
  if constexpr (std::is_floating_point_v<T>) {
    return operation == Operation::sum ? a + b : a * b;
  } else {
    const uint64_t x = a;  // NOLINT(bugprone-signed-char-misuse): it is a number.
    const uint64_t y = b;  // NOLINT(bugprone-signed-char-misuse)
    const bool p = x != 0;
    const bool q = y != 0;
    const uint64_t results[] = {x + y, x * y, 0, 0, p && q, p || q, p != q, x & y, x | y, x ^ y};
    return static_cast<T>(results[static_cast<int>(operation)]);
  }
}

template <class T>
Bytes fold(Operation operation, const std::vector<Bytes>& inputs) {
  Bytes result = inputs[0];
  for (size_t input = 1; input < inputs.size(); input++)
    for (size_t i = 0; i < result.size() / sizeof(T); i++)
      write(result, i, combine(operation, read<T>(result, i), read<T>(inputs[input], i)));
  return result;
}

inline Bytes fold_halves(Reduction reduction, const std::vector<Bytes>& inputs) {
  const Format format = format_of(reduction.type);
  Bytes result = inputs[0];
  for (size_t i = 0; i < result.size() / 2; i++) {
    float sum = format.decode(read<uint16_t>(result, i));
    for (size_t input = 1; input < inputs.size(); input++)
      sum = combine(reduction.operation, sum, format.decode(read<uint16_t>(inputs[input], i)));
    write(result, i, format.encode(sum));
  }
  return result;
}

// From the left.
inline Bytes reduce(Reduction reduction, const std::vector<Bytes>& inputs) {
  if (reduction.type == Type::f16 || reduction.type == Type::bf16)
    return fold_halves(reduction, inputs);
  constexpr Bytes (*kFolds[])(Operation, const std::vector<Bytes>&) = {
      fold<int8_t>,  fold<uint8_t>,  fold<int16_t>, fold<uint16_t>, fold<int32_t>, fold<uint32_t>,
      fold<int64_t>, fold<uint64_t>, nullptr,       nullptr,        fold<float>,   fold<double>};
  return kFolds[static_cast<int>(reduction.type)](reduction.operation, inputs);
}

// Integers have any bits, and are often zero. Floating values round when added, so that a change of
// order shows; unless `exact`, which makes them small whole numbers.
inline Bytes values(Type type, size_t count, uint64_t seed, bool exact = false) {
  std::mt19937_64 random(seed);
  const size_t size = size_of(type);
  Bytes bytes(count * size);
  for (size_t i = 0; i < count; i++) {
    const uint64_t bits = random();
    const double real = exact ? static_cast<double>(bits % 3 + 1)
                              : static_cast<double>(static_cast<int64_t>(bits)) * 0x1p-60;
    if (type == Type::f64)
      write(bytes, i, real);
    else if (type == Type::f32)
      write(bytes, i, static_cast<float>(real));
    else if (type >= Type::f16)
      write(bytes, i, format_of(type).encode(static_cast<float>(real)));
    else if (bits % 5 != 0)
      std::memcpy(&bytes[i * size], &bits, size);
  }
  return bytes;
}

}  // namespace reference
