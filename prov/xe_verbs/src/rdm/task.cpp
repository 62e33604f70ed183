#include "rdm/task.hpp"

#include <stdexcept>

#include "rdm/peer.hpp"

namespace xe::rdm {

void Task::schedule() {
  if (is_retired()) return;
  ListHook<InTurn>::unlink();
  peer_.shop().tasks.runnable_.push_back(*this);
}

void Task::retire() { peer_.shop().tasks.retire(*this); }

Quota::Share Quota::take(Task& task) {
  if (left_ != 0) {
    --left_;
    return Share(this);
  }
  if (!task.ListHook<InTurn>::is_linked()) waiting_.push_back(task);
  return nullptr;
}

Scheduler::~Scheduler() {
  for (const Slot& slot : slots_) {
    if (slot.task != nullptr) retire(*slot.task);
  }
  destroy_retired();
}

void Scheduler::reserve_slot() {
  constexpr size_t kMinSlots = 1024;
  if (first_free_ != 0 && slots_.size() >= kMinSlots) return;
  if (slots_.size() > kMaxTasks) throw std::length_error("more than 4,194,303 open transfers");
  const auto slot = static_cast<uint32_t>(slots_.size());
  slots_.push_back({nullptr, slot, first_free_});
  if (first_free_ == 0) last_free_ = slot;
  first_free_ = slot;
}

void Scheduler::enrol(Task& task) {
  Slot& slot = slots_[first_free_];
  first_free_ = slot.next_free;
  slot.task = &task;
  task.id_ = slot.id;
  task.peer().tasks.push_back(task);
  ++live_;
}

void Scheduler::retire(Task& task) {
  const uint32_t index = std::exchange(task.id_, 0) & kMaxTasks;
  slots_[index] = {nullptr, slots_[index].id + (1U << kSlotBits), 0};
  (first_free_ == 0 ? first_free_ : slots_[last_free_].next_free) = index;
  last_free_ = index;
  --live_;
  task.ListHook<OfPeer>::unlink();
  task.ListHook<InTurn>::unlink();
  retired_.push_back(task);
  // It may have been woken for a share that it will now never take.
  task.peer().source_chunks.wake();
  task.peer().sink_chunks.wake();
}

void Scheduler::destroy_retired() { retired_.clear_and_dispose(std::default_delete<Task>()); }

bool Scheduler::run() {
  List<Task, InTurn> turn;
  turn.swap(runnable_);
  while (!turn.empty()) {
    Task& task = turn.front();
    turn.pop_front();
    task.advance();
  }
  const bool any_retired = !retired_.empty();
  destroy_retired();
  return any_retired;
}

}  // namespace xe::rdm
