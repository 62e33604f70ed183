// What reductions must give, worked out one element at a time and without the product's code.
#pragma once

#include <bit>
#include <cmath>
#include <complex>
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

template <class First, class Second>
struct [[gnu::packed]] Pair {
  First first;
  Second second;
};

// Calls `body` with a Pair of the fields of a complex or value-and-index type.
template <class Body>
Bytes with_pair(Type type, Body body) {
  if (type == Type::i16_i32) return body(Pair<int16_t, int32_t>{});
  if (type == Type::i32_i32) return body(Pair<int32_t, int32_t>{});
  if (type == Type::i64_i32) return body(Pair<int64_t, int32_t>{});
  if (type == Type::i64_i64) return body(Pair<int64_t, int64_t>{});
  if (type == Type::f32_i32) return body(Pair<float, int32_t>{});
  if (type == Type::f64_i32) return body(Pair<double, int32_t>{});
  if (type == Type::f32_f32 || type == Type::complex_f32) return body(Pair<float, float>{});
  return body(Pair<double, double>{});
}

template <class T>
Pair<T, T> combine_complex(Operation operation, std::complex<T> a, std::complex<T> b) {
  // The compiler's own product follows Annex G of C.
  const std::complex<T> result = operation == Operation::sum ? a + b : a * b;
  if (operation != Operation::limited_range_prod) return {result.real(), result.imag()};
  // Volatile terms cannot be fused.
  const volatile T terms[] = {a.real() * b.real(), a.imag() * b.imag(), a.real() * b.imag(),
                              a.imag() * b.real()};
  return {terms[0] - terms[1], terms[2] + terms[3]};
}

template <class First, class Second>
Pair<First, Second> combine(Operation operation, Pair<First, Second> a, Pair<First, Second> b) {
  if constexpr (std::is_floating_point_v<Second>) {
    if (operation != Operation::minloc && operation != Operation::maxloc)
      return combine_complex<Second>(operation, {a.first, a.second}, {b.first, b.second});
  }
  if (a.first == b.first) return {b.first, a.second < b.second ? a.second : b.second};
  if (operation == Operation::minloc) return a.first < b.first ? a : b;
  return a.first > b.first ? a : b;
}

// From the left.
inline Bytes reduce(Reduction reduction, const std::vector<Bytes>& inputs) {
  if (reduction.type > Type::f64)
    return with_pair(reduction.type,
                     [&](auto pair) { return fold<decltype(pair)>(reduction.operation, inputs); });
  if (reduction.type == Type::f16 || reduction.type == Type::bf16)
    return fold_halves(reduction, inputs);
  constexpr Bytes (*kFolds[])(Operation, const std::vector<Bytes>&) = {
      fold<int8_t>,  fold<uint8_t>,  fold<int16_t>, fold<uint16_t>, fold<int32_t>, fold<uint32_t>,
      fold<int64_t>, fold<uint64_t>, nullptr,       nullptr,        fold<float>,   fold<double>};
  return kFolds[static_cast<int>(reduction.type)](reduction.operation, inputs);
}

// Values are so few that they often tie. They and the indices have both signs and fill their
// fields.
template <class First, class Second>
Bytes located_values(Pair<First, Second> pair, size_t count, std::mt19937_64& random) {
  Bytes bytes(count * sizeof pair);
  for (size_t i = 0; i < count; i++) {
    const auto step = static_cast<int>(random() % 5) - 2;
    pair.first = static_cast<First>(step * (std::numeric_limits<First>::max() / 3));
    pair.second = static_cast<Second>(static_cast<int64_t>(random()));
    write(bytes, i, pair);
  }
  return bytes;
}

// Integers have any bits, and are often zero. Floating values round when added, so that a change of
// order shows; unless `exact`, which makes them small whole numbers.
inline Bytes values(Type type, size_t count, uint64_t seed, bool exact = false) {
  if (type == Type::complex_f32) return values(Type::f32, 2 * count, seed, exact);
  if (type == Type::complex_f64) return values(Type::f64, 2 * count, seed, exact);
  std::mt19937_64 random(seed);
  if (type > Type::f64)
    return with_pair(type, [&](auto pair) { return located_values(pair, count, random); });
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
