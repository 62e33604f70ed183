#include "data/combine.hpp"

#include <array>

#include "data/data.hpp"
#include "data/reduction.hpp"
#include "data/scratch.hpp"
#include "runtime/errors.hpp"
#include "runtime/half_types.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {

bool can_compute(Device* device, kernels::Reduction reduction) {
  return !needs_fp64(reduction.type) || ops().device_has_fp64(device) != 0;
}

void start_reduction(Work& work, kernels::Reduction reduction, std::span<const void* const> inputs,
                     const Span& result) {
  const size_t count = result.size / size_of(reduction.type);
  void* const address = result.address;
  if (result.device == nullptr) return kernels::reduce_on_host(reduction, inputs, address, count);
  work.add(require(kernels::reduce(ops(), result.device, reduction, inputs, {&address, 1}, count)));
}

void combine(MPI_Op op, MPI_Datatype element, const Span& in, const Span& in_out) {
  const auto reduction = reduction_of(op, element);
  if (in_out.device != nullptr && reduction) {
    Work work;
    start_reduction(work, *reduction, std::array<const void*, 2>{in.address, in_out.address},
                    in_out);
    return work.finish();
  }
  const auto shape = shape_of(element);
  const MPI_Count count = in_out.size / shape->size;
  const auto reduce = [&](const void* left, void* right) {
    require(XE_LARGE_FORM(PMPI_Reduce_local)(left, right, count, element, host_op(op, element)));
  };
  if (shape->size == shape->extent) return reduce(in.address, in_out.address);

  // Pairs such as MPI_DOUBLE_INT need their padding back.
  const Scratch arrays = scratch_on(nullptr, 2 * count * shape->extent);
  const Data left(arrays.address, count, shape);
  const Data right = left.elements(count, count);
  unpack(in, left);
  unpack(in_out, right);
  reduce(left.base(), right.base());
  pack(right, in_out);
}

}  // namespace xe::glue
