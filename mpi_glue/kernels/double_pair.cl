// Reductions of pairs with fp64, which are apart for the reason that double.cl gives.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double Part;
#include "pair.clh"

COMPLEX_KERNEL(reduce_complex_f64)
LOCATION_KERNEL(reduce_f64_i32, double, int)
LOCATION_KERNEL(reduce_f64_f64, double, double)
