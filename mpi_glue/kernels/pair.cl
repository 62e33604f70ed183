// Reductions of pairs that need no fp64.
typedef float Part;
#include "pair.clh"

COMPLEX_KERNEL(reduce_complex_f32)
LOCATION_KERNEL(reduce_i16_i32, short, int)
LOCATION_KERNEL(reduce_i32_i32, int, int)
LOCATION_KERNEL(reduce_i64_i32, long, int)
LOCATION_KERNEL(reduce_i64_i64, long, long)
LOCATION_KERNEL(reduce_f32_i32, float, int)
LOCATION_KERNEL(reduce_f32_f32, float, float)
