// Reductions of fp64. A device without it rejects any module that mentions it, so this is apart.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#include "reduce.clh"

FLOATING_COMBINE(combine, double2)
REDUCTION_KERNEL(reduce_f64, double, 2, double2, UNCHANGED, combine, UNCHANGED)
