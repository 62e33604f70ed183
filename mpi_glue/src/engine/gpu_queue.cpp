#include "engine/gpu_queue.hpp"

#include <sched.h>

#include <chrono>

#include "data/combine.hpp"
#include "runtime/progress.hpp"

namespace xe::glue {
namespace {

using namespace std::chrono_literals;

// The driver reports a hung GPU only to a wait of more than half a second.
constexpr std::chrono::nanoseconds kHangCheck = 700ms;
constexpr auto kHangCheckPeriod = 3s;

Result<bool> is_signalled(GlueEvent* event, std::chrono::nanoseconds timeout = {}) {
  const int code = glue_ops().test_event(event, timeout.count());
  return checked(code).map([&] { return code != 0; });
}

bool is_kernel(const Step& step) {
  if (const auto* reduce = std::get_if<step::Reduce>(&step))
    return reduce->result.device != nullptr;
  const auto* transfer = std::get_if<step::Transfer>(&step);
  return transfer != nullptr && transfer->data->device() != nullptr &&
         !transfer->data->has_no_gaps() && !transfer->data->is_scattered();
}

}  // namespace

GpuQueue::GpuQueue(Device* device, void* command_list) : Task(nullptr, 0), device_(device) {
  GlueList* list = nullptr;
  require(checked(glue_ops().open_list(device, command_list, &list)));
  list_.reset(list, glue_ops().close_list);
  require(open_engine(Progress::by_thread));
}

GpuQueue::~GpuQueue() {
  static_cast<void>(attempt([this] { drain(); }));
}

GpuQueue::Event GpuQueue::make_event(bool signalled_by_host) {
  GlueEvent* event = nullptr;
  require(checked(glue_ops().make_event(list_.get(), signalled_by_host, &event)));
  return {event, [list = list_](GlueEvent* made) { glue_ops().release_event(made); }};
}

void GpuQueue::append_kernels(FunctionRef<void(Work&)> launch) {
  Work work;
  glue_ops().set_list_for_launches(list_.get());
  const Status launched = attempt([&] { launch(work); });
  glue_ops().set_list_for_launches(nullptr);
  require(launched);
}

void GpuQueue::keep(std::shared_ptr<const void> resource) {
  add({nullptr, [resource = std::move(resource)](const Status&) { return true; }});
}

// Each kernel becomes a step that lets the list run it, and waits for its end.
std::vector<GpuQueue::GatedStep> GpuQueue::gate_kernels(Schedule& schedule) {
  std::vector<GatedStep> kernels;
  if (!schedule.status) return kernels;
  for (Step& step : schedule.steps) {
    // Its kernel needs the peers' addresses, which are not known yet. With no device it declines.
    if (auto* const* direct = std::get_if<step::DirectReduce*>(&step)) {
      (*direct)->input.device = nullptr;
    }
    if (!is_kernel(step)) continue;
    const GatedStep& gated =
        kernels.emplace_back(GatedStep{step, make_event(true), make_event(false)});
    step = &schedule.keep<step::Function>([gated, opened = false](Task& task) mutable {
      if (!std::exchange(opened, true)) glue_ops().signal_event(gated.gate.get());
      const auto ended = is_signalled(gated.end.get());
      if (!ended) task.fail(ended.error());
      return ended.value_or(true);
    });
  }
  return kernels;
}

// If an event cannot be appended, the list has failed, and the step finds that out by itself.
void GpuQueue::append_gated(Schedule& schedule, const GatedStep& gated) {
  if (glue_ops().append_event(gated.gate.get()) != 0) return;
  const Status launched = attempt([&] {
    append_kernels([&](Work& work) {
      if (const auto* reduce = std::get_if<step::Reduce>(&gated.step)) {
        const std::span inputs(&schedule.operands[reduce->first_operand], reduce->operands);
        return start_reduction(work, schedule.reduction, inputs, reduce->result);
      }
      const auto& transfer = std::get<step::Transfer>(gated.step);
      start_transfer(work, *transfer.data, transfer.packed, transfer.direction);
    });
  });
  if (!launched) {
    const LockedEngine lock;
    schedule.status = launched;
  }
  glue_ops().append_event(gated.end.get());
}

// An append may block while the GPU's ring is full. So the engine is given each action first.
void GpuQueue::start(const std::shared_ptr<Executor>& task) {
  free_passed_actions();
  const auto kernels = gate_kernels(task->schedule);
  const Event reached = make_event(false);
  add({reached, [task](const Status& list) {
         // It still runs, so that its peers hear of the failure.
         if (!list) task->schedule.status = list;
         task->start_locked();
         return true;
       }});
  glue_ops().append_event(reached.get());
  last_signal_ = reached;
  for (const GatedStep& gated : kernels) append_gated(task->schedule, gated);
}

void GpuQueue::wait(const char* call, const std::shared_ptr<Executor>& task,
                    std::function<void()> ended, FunctionRef<void(Work&)> launch) {
  add({nullptr, [=, this, ended = std::move(ended)](const Status&) {
         if (!task->is_done()) return false;
         if (!task->result() && !failure_) failure_ = {call, task->result().error()};
         ended();
         return true;
       }});
  const Event gate = make_event(true);
  add({nullptr, [gate](const Status&) {
         glue_ops().signal_event(gate.get());
         return true;
       }});
  require(checked(glue_ops().append_event(gate.get())));
  const Status launched = attempt([&] { append_kernels(launch); });
  append_last_signal();
  require(launched);
}

void GpuQueue::append_last_signal() {
  last_signal_ = make_event(false);
  add({last_signal_, [this](const Status& list) {
         if (!list && !failure_) failure_ = {"MPIX_Stream", list.error()};
         return true;
       }});
  glue_ops().append_event(last_signal_.get());
}

void GpuQueue::add(Action action) {
  const LockedEngine lock;
  actions_.push_back(std::move(action));
  if (is_done()) start_locked();
}

bool GpuQueue::advance() {
  for (; next_ < actions_.size(); ++next_) {
    Action& action = actions_[next_];
    const auto reached = action.after ? is_signalled(action.after.get()) : true;
    if (reached == false || !action.run(reached ? Status() : xe::fail(reached))) {
      poll_again();
      return false;
    }
    if (action.after && reached) passed_ = next_ + 1;
  }
  return true;
}

// Freeing device memory may take long, so the engine's thread and lock are kept out of it.
void GpuQueue::free_passed_actions() {
  std::vector<Action> freed_unlocked;
  const LockedEngine lock;
  for (; passed_ > 0; --passed_, --next_) {
    freed_unlocked.push_back(std::move(actions_.front()));
    actions_.pop_front();
  }
}

void GpuQueue::synchronize() {
  append_last_signal();
  drain();
}

void GpuQueue::drain() {
  using Clock = std::chrono::steady_clock;
  for (auto due = Clock::now() + kHangCheckPeriod; !test(); sched_yield()) {
    if (Clock::now() < due) continue;
    static_cast<void>(is_signalled(last_signal_.get(), kHangCheck));
    due = Clock::now() + kHangCheckPeriod;
  }
  free_passed_actions();
}

std::optional<GpuQueue::Failed> GpuQueue::take_failure() {
  const LockedEngine lock;
  return std::exchange(failure_, std::nullopt);
}

}  // namespace xe::glue
