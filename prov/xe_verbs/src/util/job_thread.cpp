#include "util/job_thread.hpp"

#include <unistd.h>

#include <future>

#include "common/thread.hpp"
#include "util/exceptions.hpp"

namespace xe {

void JobThread::add(Job job) {
  const std::lock_guard lock(mutex_);
  jobs_.push_back(std::move(job));
  start_locked();
}

void JobThread::add_or_drop(Job job) {
  const std::lock_guard lock(mutex_);
  start_locked();
  jobs_.push_back(std::move(job));
}

void JobThread::await_added() {
  std::unique_lock lock(mutex_);
  if (!has_thread_) return;
  const auto reached = std::make_shared<std::promise<void>>();
  const std::future<void> future = reached->get_future();
  jobs_.emplace_back([reached] { reached->set_value(); });
  lock.unlock();
  future.wait();
}

void JobThread::await_running() {
  if (process_ != ::getpid()) return;
  const std::lock_guard running(running_);
}

void JobThread::start_locked() {
  process_ = ::getpid();
  if (has_thread_) return;
  start_thread(name_, [this] { run_jobs(); }).detach();
  has_thread_ = true;
}

void JobThread::run_jobs() {
  for (;;) {
    const std::lock_guard running(running_);
    std::unique_lock lock(mutex_);
    has_thread_ = !jobs_.empty();
    if (!has_thread_) return;
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    catch_to_errno([&] {
      job();
      return 0;
    });
  }
}

}  // namespace xe
