// Reductions of integers. Signed ones wrap as unsigned ones do, and order as those do once their
// top bit is flipped, so one kernel serves each width. `detail` is the value of true in a
// logical operation, and otherwise tells whether the type is signed.
#include "reduce.clh"

#define INTEGER_KERNEL(name, T, LANES)                                                  \
  static T##LANES name##_combine(uint operation, uint detail, T##LANES a, T##LANES b) { \
    const T##LANES flip = (T)((T)detail << (8 * sizeof(T) - 1));                        \
    const T##LANES zero = 0;                                                            \
    const T##LANES truth = (T)(char)detail;                                             \
    if (operation == SUM) return a + b;                                                 \
    if (operation == PROD) return a * b;                                                \
    if (operation == MIN) return (b ^ flip) < (a ^ flip) ? b : a;                       \
    if (operation == MAX) return (b ^ flip) > (a ^ flip) ? b : a;                       \
    if (operation <= LXOR) {                                                            \
      a = a == zero ? zero : truth;                                                     \
      b = b == zero ? zero : truth;                                                     \
    }                                                                                   \
    if (operation == LAND || operation == BAND) return a & b;                           \
    if (operation == LOR || operation == BOR) return a | b;                             \
    return a ^ b;                                                                       \
  }                                                                                     \
  REDUCTION_KERNEL(name, T, LANES, T##LANES, UNCHANGED, name##_combine, UNCHANGED)

INTEGER_KERNEL(reduce_8, uchar, 8)
INTEGER_KERNEL(reduce_16, ushort, 8)
INTEGER_KERNEL(reduce_32, uint, 4)
INTEGER_KERNEL(reduce_64, ulong, 2)
