// The product of complex numbers.
//
// The kernels and the host share this text, so that they agree on every bit. The includer defines
// Part as float or double, and keeps the compiler from fusing a product with a sum.
#pragma once

// Gives 1 or -1 for an infinity, and 0 for anything else.
static inline int sign_of_infinity(Part x) {
  return (x == (Part)__builtin_inff()) - (x == -(Part)__builtin_inff());
}

static inline bool is_nan(Part x) { return x != x; }  // NOLINT(misc-redundant-expression)

static inline bool has_infinity(Part x, Part y) {
  return sign_of_infinity(x) != 0 || sign_of_infinity(y) != 0;
}

// Gives a finite part for a number that points the same way as the one that has `x`.
static inline Part direction(Part x, bool of_infinite_number) {
  if (of_infinite_number) return (Part)sign_of_infinity(x);
  return is_nan(x) ? 0 : x;
}

// Multiplies *real + i *imaginary by c + i d. The usual formula can turn an infinite product into
// two NaNs. Unless `limited_range` is set, the infinity is recovered as in Annex G of C.
static inline void multiply(bool limited_range, Part* real, Part* imaginary, Part c, Part d) {
  Part a = *real;
  Part b = *imaginary;
  *real = a * c - b * d;
  *imaginary = a * d + b * c;
  if (limited_range || !is_nan(*real) || !is_nan(*imaginary)) return;

  const bool left = has_infinity(a, b);
  const bool right = has_infinity(c, d);
  if (!left && !right && !has_infinity(a * c, b * d) && !has_infinity(a * d, b * c)) return;
  a = direction(a, left);
  b = direction(b, left);
  c = direction(c, right);
  d = direction(d, right);
  *real = (Part)__builtin_inff() * (a * c - b * d);
  *imaginary = (Part)__builtin_inff() * (a * d + b * c);
}
