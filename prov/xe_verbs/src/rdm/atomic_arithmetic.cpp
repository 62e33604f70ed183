// Implements every pair of atomic operation and datatype that libfabric defines.
#include "rdm/atomic_arithmetic.hpp"

#include <complex>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace xe::rdm {
namespace {

template <class T>
constexpr bool kIsComplex = std::is_class_v<T>;
template <class T>
constexpr bool kIsInteger = !kIsComplex<T> && !std::is_floating_point_v<T>;

// Calls `body` with a value of the C++ type for `datatype`. It does nothing for an unknown
// datatype.
template <class Body>
constexpr void with_type(unsigned datatype, Body&& body) {
  // clang-format off
  switch (datatype) {
    case FI_INT8: return body(int8_t{});
    case FI_UINT8: return body(uint8_t{});
    case FI_INT16: return body(int16_t{});
    case FI_UINT16: return body(uint16_t{});
    case FI_INT32: return body(int32_t{});
    case FI_UINT32: return body(uint32_t{});
    case FI_INT64: return body(int64_t{});
    case FI_UINT64: return body(uint64_t{});
    case FI_INT128: return body(__int128_t{});
    case FI_UINT128: return body(__uint128_t{});
    case FI_FLOAT: return body(0.0F);
    case FI_DOUBLE: return body(0.0);
    case FI_LONG_DOUBLE: return body(0.0L);
    case FI_FLOAT_COMPLEX: return body(std::complex<float>{});
    case FI_DOUBLE_COMPLEX: return body(std::complex<double>{});
    case FI_LONG_DOUBLE_COMPLEX: return body(std::complex<long double>{});
    default: return;
  }
  // clang-format on
}

template <class T>
constexpr bool is_defined(unsigned operation) {
  switch (operation) {
    case FI_BOR:
    case FI_BAND:
    case FI_BXOR:
    case FI_MSWAP:
      return kIsInteger<T>;
    case FI_MIN:
    case FI_MAX:
    case FI_CSWAP_LE:
    case FI_CSWAP_LT:
    case FI_CSWAP_GE:
    case FI_CSWAP_GT:
      return !kIsComplex<T>;
    default:
      return operation <= FI_MSWAP;
  }
}

template <class T>
[[gnu::always_inline]] inline T combine(unsigned operation, T held, T operand, T comparand) {
  // clang-format off
  if constexpr (kIsInteger<T>) {
    // Sums and products are computed unsigned, so that overflow wraps.
    using Wide = std::conditional_t<sizeof(T) == 16, __uint128_t, uint64_t>;
    switch (operation) {
      case FI_SUM: return static_cast<T>(static_cast<Wide>(held) + static_cast<Wide>(operand));
      case FI_PROD: return static_cast<T>(static_cast<Wide>(held) * static_cast<Wide>(operand));
      case FI_BOR: return held | operand;
      case FI_BAND: return held & operand;
      case FI_BXOR: return held ^ operand;
      case FI_MSWAP: return (operand & comparand) | (held & ~comparand);
      default: break;
    }
  } else {
    if (operation == FI_SUM) return held + operand;
    if (operation == FI_PROD) return held * operand;
  }
  if constexpr (!kIsComplex<T>) {
    switch (operation) {
      case FI_MIN: return operand < held ? operand : held;
      case FI_MAX: return operand > held ? operand : held;
      case FI_CSWAP_LE: return comparand <= held ? operand : held;
      case FI_CSWAP_LT: return comparand < held ? operand : held;
      case FI_CSWAP_GE: return comparand >= held ? operand : held;
      case FI_CSWAP_GT: return comparand > held ? operand : held;
      default: break;
    }
  }
  switch (operation) {
    case FI_LOR: return T(held != T{} || operand != T{});
    case FI_LAND: return T(held != T{} && operand != T{});
    case FI_LXOR: return T((held != T{}) != (operand != T{}));
    case FI_CSWAP: return comparand == held ? operand : held;
    case FI_CSWAP_NE: return comparand != held ? operand : held;
    default: return operand;
  }
  // clang-format on
}

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(static_cast<void*>(&value), from, sizeof value);
  return value;
}

}  // namespace

constinit const ElementSizes kElementSizes = [] {
  ElementSizes sizes{};
  for (unsigned datatype = 0; datatype < sizes.size(); ++datatype) {
    for (unsigned operation = 0; operation < sizes[datatype].size(); ++operation) {
      with_type(datatype, [&]<class T>(T) {
        sizes[datatype][operation] = is_defined<T>(operation) ? sizeof(T) : 0;
      });
    }
  }
  return sizes;
}();

void apply_atomic(unsigned datatype, unsigned operation, std::byte* target,
                  const std::byte* operands, const std::byte* comparands, size_t size) {
  if (operation == FI_ATOMIC_READ || size == 0) return;
  if (operation == FI_ATOMIC_WRITE) {
    std::memcpy(target, operands, size);
    return;
  }
  with_type(datatype, [&]<class T>(T) {
    for (size_t at = 0; at < size; at += sizeof(T)) {
      T value = load<T>(target + at);
      value = combine(operation, value, load<T>(operands + at),
                      compares(operation) ? load<T>(comparands + at) : T{});
      std::memcpy(target + at, &value, sizeof value);
    }
  });
}

}  // namespace xe::rdm
