#include "engine/executor.hpp"

#include "data/accounting.hpp"
#include "data/combine.hpp"

namespace xe::glue {

void Executor::restart() {
  next_ = 0;
  direct_.reset();
}

bool Executor::advance() {
  if (!schedule.status) fail(schedule.status.error());
  for (; next_ < schedule.steps.size(); ++next_) {
    if (!std::visit([this](auto& step) { return take(step); }, schedule.steps[next_])) return false;
  }
  return true;
}

bool Executor::take(Message& message) {
  post(message);
  return true;
}

bool Executor::take(const step::Copy& copy) {
  unless_failed([&] { work().copy(copy.to, copy.from); });
  return true;
}

bool Executor::take(const step::Transfer& transfer) {
  unless_failed(
      [&] { start_transfer(work(), *transfer.data, transfer.packed, transfer.direction); });
  return true;
}

bool Executor::take(const step::Reduce& reduce) {
  const std::span inputs(&schedule.operands[reduce.first_operand], reduce.operands);
  unless_failed([&] { start_reduction(work(), schedule.reduction, inputs, reduce.result); });
  return true;
}

bool Executor::take(const step::Count& count) {
  unless_failed([&] { count_through_host(count.bytes, count.reason); });
  return true;
}

bool Executor::take(const step::DirectReduce* step) {
  if (!direct_) direct_ = std::make_unique<DirectReduction>(*this, *step, schedule.reduction);
  const DirectReduction::Outcome outcome = direct_->advance();
  if (outcome == DirectReduction::Outcome::done) next_ += step->replaced;
  return outcome != DirectReduction::Outcome::waiting;
}

bool Executor::take(const step::Function* function) {
  const bool done = (*function)(*this);
  if (!done) poll_again();
  return done;
}

}  // namespace xe::glue
