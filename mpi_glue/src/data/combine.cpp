#include "data/combine.hpp"

#include <array>

#include "data/data.hpp"
#include "data/reduction.hpp"
#include "data/scratch.hpp"
#include "runtime/half_types.hpp"
#include "runtime/progress.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {

bool has_kernel(fi_xe_verbs_device* device, MPI_Op op, MPI_Datatype element) {
  const auto reduction = reduction_of(op, element);
  return reduction && (reduction->type != kernels::Type::f64 || ops().device_has_fp64(device) != 0);
}

void combine(fi_xe_verbs_device* device, MPI_Op op, MPI_Datatype element, const void* in,
             void* in_out, size_t bytes) {
  const auto shape = shape_of(element);
  const MPI_Count count = bytes / shape->size;
  const auto reduction = reduction_of(op, element);
  if (device != nullptr && reduction) {
    const std::array<const void*, 2> inputs{in, in_out};
    require(wait_work(
        require(kernels::reduce(ops(), device, *reduction, inputs, {&in_out, 1}, count))));
    return;
  }
  const auto reduce = [&](const void* left, void* right) {
    require(XE_LARGE_FORM(PMPI_Reduce_local)(left, right, count, element, host_op(op, element)));
  };
  if (shape->size == shape->extent) return reduce(in, in_out);

  // Pairs such as MPI_DOUBLE_INT need their padding back.
  const Scratch arrays = scratch_on(nullptr, 2 * count * shape->extent);
  const Data left(arrays.get(), count, element);
  const Data right(arrays.get() + count * shape->extent, count, element);
  unpack(in, bytes, left);
  unpack(in_out, bytes, right);
  reduce(left.base, right.base);
  pack(right, in_out);
}

}  // namespace xe::glue
