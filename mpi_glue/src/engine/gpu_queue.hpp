// Orders the engine's tasks among the commands of an application's in-order command list.
//
// The list signals an event where a task may start, and waits for one of the host's where the task
// must have ended. The queue is itself a task, which watches the former and signals the latter, so
// it needs no thread of the application's and never calls MPI.
//
// A list that waits holds up the GPU's compute engine. So a task's kernels go into the list too.
#pragma once

#include <deque>

#include "engine/executor.hpp"
#include "runtime/function_ref.hpp"
#include "runtime/provider.hpp"

namespace xe::glue {

// One thread at a time may use it, as with its list. Failures are thrown, and leave the list free.
class GpuQueue final : private Task {
 public:
  GpuQueue(Device* device, void* command_list);
  ~GpuQueue() override;

  Device* device() const { return device_; }

  // Puts the kernels that `launch` starts into the list.
  void append_kernels(FunctionRef<void(Work&)> launch);
  // Keeps what those kernels use until the list is past them.
  void keep(std::shared_ptr<const void> resource);
  // The task starts when the list gets here, and the list goes on.
  void start(const std::shared_ptr<Executor>& task);
  // The list goes on from here when the task is done, and `ended` has run with the engine's lock.
  // It then runs the kernels that `launch` starts. `ended` is kept until they are over.
  void wait(const char* call, const std::shared_ptr<Executor>& task, std::function<void()> ended,
            FunctionRef<void(Work&)> launch);

  // Waits for all that is in the list, or for all that this queue has put there. `drain` does not
  // touch the list, which may have been destroyed.
  void synchronize();
  void drain();

  // The first failure of a task since the last call.
  struct Failed {
    const char* call;
    Error error;
  };
  std::optional<Failed> take_failure();

 private:
  using Event = std::shared_ptr<GlueEvent>;

  // Something for the host to do once the list has signalled `after`, if there is one. It is
  // called until it returns true, and is told if the list has failed.
  struct Action {
    Event after;
    std::function<bool(const Status& list)> run;
  };

  // A kernel of a schedule's, with the events before and after it.
  struct GatedStep {
    Step step;
    Event gate;
    Event end;
  };

  void restart() override {}
  bool advance() override;

  Event make_event(bool signalled_by_host);
  std::vector<GatedStep> gate_kernels(Schedule& schedule);
  void append_gated(Schedule& schedule, const GatedStep& gated);
  void append_last_signal();
  void add(Action action);
  void free_passed_actions();

  Device* device_;
  std::shared_ptr<GlueList> list_;
  Event last_signal_;

  // The engine's lock guards these. An action holds memory and events that the list may use until
  // it has passed a later signal.
  std::deque<Action> actions_;
  size_t passed_ = 0;
  size_t next_ = 0;
  std::optional<Failed> failure_;
};

}  // namespace xe::glue
