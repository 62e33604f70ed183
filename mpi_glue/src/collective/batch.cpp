#include "collective/batch.hpp"

#include "runtime/progress.hpp"
#include "runtime/provider.hpp"

namespace xe::glue::collective {

void Batch::start_copy(Buffer to, Buffer from, size_t size) {
  check(checked(ops().copy(to.data, from.data, size, &work_.emplace_back())));
}

void Batch::reduce(kernels::Reduction reduction, const Inputs& inputs, Buffer result, size_t size) {
  if (result.device != nullptr)
    return reduce(reduction, inputs, result.device, {result.data}, size);
  if (error_ || size == 0) return;
  kernels::reduce_on_host(reduction, {inputs.data(), inputs.size()}, result.data,
                          size / kernels::size_of(reduction.type));
}

void Batch::reduce(kernels::Reduction reduction, const Inputs& inputs, Device* device,
                   const Outputs& results, size_t size) {
  if (error_ || size == 0) return;
  // What one kernel cannot take goes on from the first result.
  const size_t taken = std::min(inputs.size(), kernels::kMaxInputs);
  const size_t written = taken < inputs.size() ? 1 : std::min(results.size(), kernels::kMaxInputs);
  const auto work = kernels::reduce(ops(), device, reduction, {inputs.data(), taken},
                                    {results.data(), written}, size / size_of(reduction.type));
  if (check(work)) work_.push_back(*work);
  if (taken == inputs.size() && written == results.size()) return;
  wait();
  Inputs rest(inputs.begin() + taken - 1, inputs.end());
  rest.front() = results.front();
  if (rest.size() > 1) return reduce(reduction, rest, device, results, size);
  for (size_t i = written; i < results.size(); i++) {
    copy({static_cast<char*>(results[i]), device}, {static_cast<char*>(results[0]), device}, size);
  }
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
