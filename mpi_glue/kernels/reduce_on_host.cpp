// The kernels' arithmetic, for host memory.
#include <bit>
#include <cstring>
#include <type_traits>

#include "kernels/kernels.hpp"

namespace xe::glue::kernels {
namespace {

using Bits = uint32_t;
using Real = float;
inline Bits as_bits(Real value) { return std::bit_cast<Bits>(value); }
inline Real as_real(Bits bits) { return std::bit_cast<Real>(bits); }
#include "kernels/half.h"

template <class Part>
struct Complex {
#include "kernels/complex.h"
};

template <class First, class Second>
struct [[gnu::packed]] Pair {
  First first;
  Second second;
};

// How a type is held in memory and while accumulating.
template <class T>
struct Plain {
  using Stored = T;
  using Sum = T;
  static Sum widen(Stored value) { return value; }
  static Stored narrow(Sum sum) { return sum; }
};

template <Real (*kWiden)(Bits), Bits (*kNarrow)(Real)>
struct Half {
  using Stored = uint16_t;
  using Sum = Real;
  static Sum widen(Stored value) { return kWiden(value); }
  static Stored narrow(Sum sum) { return static_cast<Stored>(kNarrow(sum)); }
};

struct Job {
  std::span<const void* const> inputs;
  void* result;
  uint64_t count;
};

// MPI's buffers need not be aligned.
template <class Format>
typename Format::Sum load(const void* from, uint64_t index) {
  typename Format::Stored value;
  std::memcpy(&value, static_cast<const char*>(from) + index * sizeof value, sizeof value);
  return Format::widen(value);
}

// A constant length, and sums that nothing aliases, let the compiler use vectors at -O2.
template <class Format, size_t kLength, class Combine>
void reduce_block(const Job& job, uint64_t at, Combine combine) {
  typename Format::Sum sums[kLength];
  const void* first = job.inputs[0];
  const void* second = job.inputs[1];
  for (size_t i = 0; i < kLength; i++)
    sums[i] = combine(load<Format>(first, at + i), load<Format>(second, at + i));
  for (const void* input : job.inputs.subspan(2))
    for (size_t i = 0; i < kLength; i++) sums[i] = combine(sums[i], load<Format>(input, at + i));
  char* result = static_cast<char*>(job.result);
  for (size_t i = 0; i < kLength; i++) {
    const typename Format::Stored value = Format::narrow(sums[i]);
    std::memcpy(result + (at + i) * sizeof value, &value, sizeof value);
  }
}

template <class Format, class Combine>
void reduce_with(const Job& job, Combine combine) {
  constexpr size_t kBlock = 256 / sizeof(typename Format::Sum);
  uint64_t at = 0;
  for (; at + kBlock <= job.count; at += kBlock) reduce_block<Format, kBlock>(job, at, combine);
  for (; at < job.count; at++) reduce_block<Format, 1>(job, at, combine);
}

template <class Format>
void reduce_order(const Job& job, Operation operation) {
  using T = typename Format::Sum;
  if (operation == Operation::min)
    reduce_with<Format>(job, [](T a, T b) { return b < a ? b : a; });
  else
    reduce_with<Format>(job, [](T a, T b) { return b > a ? b : a; });
}

template <class Format>
void reduce_floating(const Job& job, Operation operation) {
  using T = typename Format::Sum;
  if (operation == Operation::sum) return reduce_with<Format>(job, [](T a, T b) { return a + b; });
  if (operation == Operation::prod) return reduce_with<Format>(job, [](T a, T b) { return a * b; });
  reduce_order<Format>(job, operation);
}

template <class Part>
void reduce_complex(const Job& job, Operation operation) {
  if (operation == Operation::sum)
    return reduce_floating<Plain<Part>>({job.inputs, job.result, 2 * job.count}, operation);
  using T = Pair<Part, Part>;
  const bool limited_range = operation == Operation::limited_range_prod;
  reduce_with<Plain<T>>(job, [=](T a, T b) {
    Part real = a.first;
    Part imaginary = a.second;
    Complex<Part>::multiply(limited_range, &real, &imaginary, b.first, b.second);
    return T{real, imaginary};
  });
}

template <class Value, class Index>
void reduce_location(const Job& job, Operation operation) {
  using T = Pair<Value, Index>;
  reduce_with<Plain<T>>(job, [=](T a, T b) {
    if (operation == Operation::minloc ? a.first < b.first : a.first > b.first) return a;
    return a.first == b.first && a.second < b.second ? T{b.first, a.second} : b;
  });
}

// Only ordering needs the sign; the rest is done unsigned, which wraps.
template <class T>
void reduce_integer(const Job& job, Reduction reduction, bool is_signed) {
  using Format = Plain<T>;
  const Operation operation = reduction.operation;
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): a true value of -1 is to set every bit.
  const auto logical = [truth = static_cast<T>(reduction.truth)](bool value) -> T {
    return value ? truth : 0;
  };
  switch (operation) {
    case Operation::sum:
      return reduce_with<Format>(job, [](T a, T b) -> T { return a + b; });
    case Operation::prod:
      return reduce_with<Format>(job, [](T a, T b) -> T { return 1U * a * b; });
    case Operation::min:
    case Operation::max:
      return is_signed ? reduce_order<Plain<std::make_signed_t<T>>>(job, operation)
                       : reduce_order<Format>(job, operation);
    case Operation::land:
      return reduce_with<Format>(job, [=](T a, T b) { return logical((a != 0) & (b != 0)); });
    case Operation::lor:
      return reduce_with<Format>(job, [=](T a, T b) { return logical((a | b) != 0); });
    case Operation::lxor:
      return reduce_with<Format>(job, [=](T a, T b) { return logical((a != 0) != (b != 0)); });
    case Operation::band:
      return reduce_with<Format>(job, [](T a, T b) -> T { return a & b; });
    case Operation::bor:
      return reduce_with<Format>(job, [](T a, T b) -> T { return a | b; });
    case Operation::bxor:
      return reduce_with<Format>(job, [](T a, T b) -> T { return a ^ b; });
    case Operation::minloc:
    case Operation::maxloc:
    case Operation::limited_range_prod:
      return;  // Integers have none of these.
  }
}

}  // namespace

void reduce_on_host(Reduction reduction, std::span<const void* const> inputs, void* result,
                    uint64_t count) {
  const Operation operation = reduction.operation;
  const Type type = reduction.type;
  if (inputs.size() == 1) {
    std::memmove(result, inputs[0], count * size_of(type));
    return;
  }
  const Job job{inputs, result, count};
  switch (type) {
    case Type::i8:
    case Type::u8:
      return reduce_integer<uint8_t>(job, reduction, type == Type::i8);
    case Type::i16:
    case Type::u16:
      return reduce_integer<uint16_t>(job, reduction, type == Type::i16);
    case Type::i32:
    case Type::u32:
      return reduce_integer<uint32_t>(job, reduction, type == Type::i32);
    case Type::i64:
    case Type::u64:
      return reduce_integer<uint64_t>(job, reduction, type == Type::i64);
    case Type::f16:
      return reduce_floating<Half<from_f16, to_f16>>(job, operation);
    case Type::bf16:
      return reduce_floating<Half<from_bf16, to_bf16>>(job, operation);
    case Type::f32:
      return reduce_floating<Plain<float>>(job, operation);
    case Type::f64:
      return reduce_floating<Plain<double>>(job, operation);
    case Type::complex_f32:
      return reduce_complex<float>(job, operation);
    case Type::complex_f64:
      return reduce_complex<double>(job, operation);
    case Type::i16_i32:
      return reduce_location<int16_t, int32_t>(job, operation);
    case Type::i32_i32:
      return reduce_location<int32_t, int32_t>(job, operation);
    case Type::i64_i32:
      return reduce_location<int64_t, int32_t>(job, operation);
    case Type::i64_i64:
      return reduce_location<int64_t, int64_t>(job, operation);
    case Type::f32_i32:
      return reduce_location<float, int32_t>(job, operation);
    case Type::f32_f32:
      return reduce_location<float, float>(job, operation);
    case Type::f64_i32:
      return reduce_location<double, int32_t>(job, operation);
    case Type::f64_f64:
      return reduce_location<double, double>(job, operation);
  }
}

}  // namespace xe::glue::kernels
