// The task that takes a schedule's steps.
#pragma once

#include "engine/direct_reduction.hpp"
#include "engine/schedule.hpp"
#include "engine/task.hpp"

namespace xe::glue {

class Executor final : public Task {
 public:
  using Task::Task;

  Schedule schedule;

 private:
  void restart() override;
  bool advance() override;

  // Each returns false if the schedule has to wait at that step.
  bool take(const step::Fence& /*fence*/) { return is_settled(); }
  bool take(Message& message);
  bool take(const step::Copy& copy);
  bool take(const step::Transfer& transfer);
  bool take(const step::Reduce& reduce);
  bool take(const step::Count& count);
  bool take(const step::DirectReduce* step);
  bool take(const step::Function* function);

  size_t next_ = 0;
  std::unique_ptr<DirectReduction> direct_;
};

}  // namespace xe::glue
