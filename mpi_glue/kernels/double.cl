// Reductions of fp64. A device without it rejects any module that mentions it, so this is apart.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#include "reduce.clh"

FLOATING_COMBINE(combine, double4)
REDUCTION_KERNEL(reduce_f64, double, 4, double4, UNCHANGED, combine, UNCHANGED)
