// Reductions that accumulate in fp32.
#include "reduce.clh"

typedef uint8 Bits;
typedef float8 Real;
#define as_bits as_uint8
#define as_real as_float8
#include "half.h"

#define WIDEN_F16(lanes) from_f16(__builtin_convertvector(lanes, uint8))
#define WIDEN_BF16(lanes) from_bf16(__builtin_convertvector(lanes, uint8))
#define NARROW_F16(sum) __builtin_convertvector(to_f16(sum), ushort8)
#define NARROW_BF16(sum) __builtin_convertvector(to_bf16(sum), ushort8)

FLOATING_COMBINE(combine, float8)
FLOATING_COMBINE(combine_f32, float4)
REDUCTION_KERNEL(reduce_f16, ushort, 8, float8, WIDEN_F16, combine, NARROW_F16)
REDUCTION_KERNEL(reduce_bf16, ushort, 8, float8, WIDEN_BF16, combine, NARROW_BF16)
REDUCTION_KERNEL(reduce_f32, float, 4, float4, UNCHANGED, combine_f32, UNCHANGED)
