#include "collective/batch.hpp"

#include "runtime/progress.hpp"
#include "runtime/provider.hpp"

namespace xe::glue::collective {

void Batch::start_copy(Buffer to, Buffer from, size_t size) {
  check(checked(ops().copy(to.data, from.data, size, &work_.emplace_back())));
}

void Batch::reduce(kernels::Reduction reduction, const Inputs& inputs, Buffer result, size_t size) {
  if (error_ || size == 0) return;
  const size_t count = size / kernels::size_of(reduction.type);
  if (result.device == nullptr)
    return kernels::reduce_on_host(reduction, {inputs.data(), inputs.size()}, result.data, count);

  const size_t taken = std::min(inputs.size(), kernels::kMaxInputs);
  const auto work =
      kernels::reduce(ops(), result.device, reduction, {inputs.data(), taken}, result.data, count);
  if (check(work)) work_.push_back(*work);
  if (taken == inputs.size()) return;
  wait();
  Inputs rest(inputs.begin() + taken - 1, inputs.end());
  rest.front() = result.data;
  reduce(reduction, rest, result, size);
}

void Batch::wait_for_work() {
  for (kernels::Work* work : work_) check(wait_work(work));
  work_.clear();
}

void Batch::stage(size_t size, const char* reason) {
  if (!error_ && size != 0) check(checked(ops().admit_staging(size, reason)));
}

void Batch::adopt(Error error) {
  if (error_) return;
  error_ = std::move(error);
  adopted_ = true;
}

}  // namespace xe::glue::collective
