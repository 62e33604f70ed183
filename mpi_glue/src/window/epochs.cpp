// Synchronisation. An operation's task ends only when its bytes are in place at both ends, so each
// call that ends an epoch first waits for those tasks, and then tells whoever needs to know.
#include <algorithm>

#include "runtime/progress.hpp"
#include "window/window.hpp"

namespace xe::glue {
namespace {

// The ids of the messages that belong to no operation, counted from the window's own.
enum Signal : uint64_t { kPosted = 1, kCompleted, kFirstBarrier };

void require_epoch(bool holds, const char* otherwise) {
  if (!holds) refuse(ENOLCK, "{}", otherwise);
}

// Waits for all of them before it reports a failure, since a running task cannot be destroyed.
void wait_for(std::span<const std::shared_ptr<Executor>> tasks) {
  for (const auto& task : tasks) task->wait();
  for (const auto& task : tasks) require(task->result());
}

}  // namespace

void Window::check_epoch_for(int rank) {
  if (epoch_ == Epoch::after_fence) epoch_ = Epoch::fence;
  require_epoch(epoch_ == Epoch::fence || epoch_ == Epoch::lock_all ||
                    (epoch_ == Epoch::lock && locks_.contains(rank)) ||
                    (epoch_ == Epoch::start && std::ranges::binary_search(targets_, rank)),
                "no access epoch is open for that rank");
}

void Window::check_no_access_epoch() const {
  require_epoch(epoch_ <= Epoch::after_fence, "another access epoch is still open");
}

// Retires the tasks that are done, and waits for others until at most `may_remain` of those that
// were there at the start are left.
void Window::finish_operations(int rank, size_t may_remain) {
  std::unique_lock lock(mutex_);
  if (!with_unfinished_.contains(rank)) return;
  auto& [tasks, retired] = unfinished_[rank];
  const uint64_t goal = retired + tasks.size() - std::min(tasks.size(), may_remain);
  while (!tasks.empty() && (retired < goal || tasks.front()->is_done())) {
    if (const auto first = tasks.front(); !first->is_done()) {
      lock.unlock();
      first->wait();
      lock.lock();
      continue;
    }
    if (failure_) failure_ = tasks.front()->result();
    tasks.pop_front();
    ++retired;
  }
  if (tasks.empty()) with_unfinished_.erase(rank);
}

// Returns the first failure of any operation that has not been reported.
Status Window::finish(int rank) {
  std::unique_lock lock(mutex_);
  const std::set<int> ranks = rank == kAllRanks ? with_unfinished_ : std::set<int>();
  lock.unlock();
  if (rank != kAllRanks) finish_operations(rank);
  for (const int each : ranks) finish_operations(each);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  lock.lock();
  return std::exchange(failure_, {});
}

// A program may poll a window with nothing but flushes, while its peers need this rank's progress.
void Window::flush(int rank) {
  {
    const std::lock_guard lock(mutex_);
    require_epoch(epoch_ >= Epoch::lock, "no passive-target epoch is open");
  }
  require(finish(rank));
  progress();
}

// A dissemination barrier. It also carries a failure to every rank.
void Window::barrier() {
  Executor task(roster_, mix(id_ - kFirstBarrier - barriers_++));
  const int rank = roster_->topology.rank;
  const int size = roster_->topology.size();
  for (int64_t distance = 1; distance < size; distance *= 2) {
    task.schedule.add(Message::send((rank + distance) % size, {}));
    task.schedule.add(Message::receive((rank + size - distance) % size, {}));
    task.schedule.fence();
  }
  task.start();
  task.wait();
  require(task.result());
}

void Window::fence(int assertions) {
  {
    const std::lock_guard lock(mutex_);
    require_epoch(epoch_ <= Epoch::fence && !exposure_epoch_, "another epoch is still open");
    epoch_ = (assertions & MPI_MODE_NOSUCCEED) ? Epoch::none : Epoch::after_fence;
  }
  const Status finished = finish(kAllRanks);
  barrier();
  require(finished);
}

void Window::close() {
  {
    const std::lock_guard lock(mutex_);
    check_no_access_epoch();
    require_epoch(!exposure_epoch_, "an exposure epoch is still open");
  }
  barrier();
  if (std::ranges::none_of(parts_, &Part::on_device)) return;
  // The peers drop their imports as they poll in the second barrier. The program may then free the
  // memory and get it back at once.
  close_region();
  barrier();
}

// Sends a request about its lock to one rank, or to each.
std::vector<std::shared_ptr<Executor>> Window::request_locks(int rank, Action action) {
  std::vector<std::shared_ptr<Executor>> tasks;
  const int end = rank == kAllRanks ? roster_->topology.size() : rank + 1;
  for (int target = rank == kAllRanks ? 0 : rank; target < end; ++target) {
    Executor& task = *tasks.emplace_back(make_task(target));
    add_header(task, target, {action}, 0);
    if (action != Action::unlock) task.schedule.add(Message::receive(target, {}));
  }
  for (const auto& task : tasks) task->start_in_order();
  return tasks;
}

void Window::lock(int rank, bool exclusive, int assertions) {
  std::unique_lock lock(mutex_);
  if (rank == kAllRanks || epoch_ != Epoch::lock) check_no_access_epoch();
  const bool asks = !(assertions & MPI_MODE_NOCHECK);
  require_epoch(locks_.emplace(rank, asks).second, "that rank is locked already");
  epoch_ = rank == kAllRanks ? Epoch::lock_all : Epoch::lock;
  if (!asks) return;
  const auto tasks = request_locks(rank, exclusive ? Action::lock_exclusive : Action::lock_shared);
  lock.unlock();
  const Status locked = attempt([&] { wait_for(tasks); });
  // The ranks that did grant it must not keep it.
  if (!locked) static_cast<void>(attempt([&] { unlock(rank); }));
  require(locked);
}

void Window::unlock(int rank) {
  std::unique_lock lock(mutex_);
  require_epoch(locks_.contains(rank), "that lock is not held");
  lock.unlock();
  const Status finished = finish(rank);
  lock.lock();
  const bool asked = locks_.extract(rank).mapped();
  if (locks_.empty()) epoch_ = Epoch::none;
  std::vector<std::shared_ptr<Executor>> tasks;
  if (asked) tasks = request_locks(rank, Action::unlock);
  lock.unlock();
  wait_for(tasks);
  require(finished);
  progress();
}

// The signals of one kind from one rank to another are matched in order.
std::shared_ptr<Executor> Window::receive_signals(uint64_t kind, std::span<const int> ranks) {
  auto task = std::make_shared<Executor>(roster_, mix(id_ - kind));
  for (const int rank : ranks) task->schedule.add(Message::receive(rank, {}));
  task->start();
  return task;
}

void Window::send_signals(uint64_t kind, std::span<const int> ranks) {
  std::vector<std::shared_ptr<Executor>> tasks;
  for (const int rank : ranks) {
    Executor& task = *tasks.emplace_back(std::make_shared<Executor>(roster_, mix(id_ - kind)));
    task.talk_to(rank, Task::Role::origin);
    task.schedule.add(Message::send(rank, {}));
  }
  for (const auto& task : tasks) task->start();
  wait_for(tasks);
}

void Window::post(const std::vector<int>& origins, int assertions) {
  {
    const std::lock_guard lock(mutex_);
    require_epoch(!exposure_epoch_, "an exposure epoch is open already");
    exposure_epoch_ = receive_signals(kCompleted, origins);
  }
  if (!(assertions & MPI_MODE_NOCHECK)) send_signals(kPosted, origins);
}

void Window::start_epoch(const std::vector<int>& targets, int assertions) {
  {
    const std::lock_guard lock(mutex_);
    check_no_access_epoch();
    epoch_ = Epoch::start;
    targets_ = targets;
    std::ranges::sort(targets_);
  }
  if (!(assertions & MPI_MODE_NOCHECK)) wait_for(std::array{receive_signals(kPosted, targets)});
}

void Window::complete_epoch() {
  std::unique_lock lock(mutex_);
  require_epoch(epoch_ == Epoch::start, "MPI_Win_start has not been called");
  epoch_ = Epoch::none;
  const std::vector<int> targets = std::move(targets_);
  lock.unlock();
  const Status finished = finish(kAllRanks);
  send_signals(kCompleted, targets);
  require(finished);
}

bool Window::end_exposure(bool waits) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Task> task = exposure_epoch_;
  require_epoch(task != nullptr, "MPI_Win_post has not been called");
  lock.unlock();
  if (waits) task->wait();
  if (!task->test()) return false;
  lock.lock();
  exposure_epoch_.reset();
  require(task->result());
  return true;
}

}  // namespace xe::glue
