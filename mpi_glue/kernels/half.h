// Conversions between fp32 and the 16-bit floating types, rounding to nearest even.
//
// The kernels and the host share this text, so that they agree on every bit. The includer defines
// Bits and Real (32 bits, as scalars or vectors), and as_bits and as_real between them.
#pragma once

static inline Real from_bf16(Bits half_bits) { return as_real(half_bits << 16); }

static inline Bits to_bf16(Real value) {
  const Bits bits = as_bits(value);
  const Bits rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
  // Rounding could carry a NaN over into infinity or zero.
  return (bits & 0x7fffffffU) > 0x7f800000U ? (bits >> 16) | 0x40U : rounded;
}

static inline Real from_f16(Bits half_bits) {
  const Bits shifted = (half_bits & 0x7fffU) << 13;
  const Bits exponent = shifted & 0x0f800000U;
  const Bits normal = shifted + (112U << 23);
  const Bits subnormal = as_bits(as_real(normal + (1U << 23)) - 0x1p-14F);
  const Bits finite = exponent == 0U ? subnormal : normal;
  const Bits magnitude = exponent == 0x0f800000U ? normal + (112U << 23) : finite;
  return as_real(magnitude | ((half_bits & 0x8000U) << 16));
}

static inline Bits to_f16(Real value) {
  const Bits bits = as_bits(value) & 0x7fffffffU;
  const Bits normal = (bits - (112U << 23) + 0xfffU + ((bits >> 13) & 1U)) >> 13;
  // The last place of 0.5 is that of an fp16 subnormal, so the addition does the rounding.
  const Bits subnormal = as_bits(as_real(bits) + 0.5F) - (126U << 23);
  const Bits finite = bits < (113U << 23) ? subnormal : normal;
  const Bits beyond = bits > 0x7f800000U ? (Bits)0x7e00U : (Bits)0x7c00U;
  return (bits >= (143U << 23) ? beyond : finite) | ((as_bits(value) >> 16) & 0x8000U);
}
