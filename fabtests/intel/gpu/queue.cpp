#include "gpu/queue.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <csignal>

#include "gpu/activity.hpp"
#include "machine/common.hpp"

namespace xe::intel {
namespace {

// A GPU takes none of the application's signals. Faults stay deliverable, or they would be fatal.
void block_signals() {
  sigset_t blocked;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
}

}  // namespace

uint64_t Queue::submit(uint64_t batch, std::vector<UserFence> fences) {
  const std::lock_guard held(lock_);
  if (!thread_.joinable()) thread_ = std::thread(&Queue::serve, this);
  if (jobs_.empty()) start_work();
  jobs_.push_back({batch, std::move(fences)});
  changed_.notify_one();
  return ++submitted_;
}

void Queue::stop() {
  {
    const std::lock_guard held(lock_);
    stopped_ = true;
  }
  if (!thread_.joinable()) return;
  changed_.notify_one();
  wake_sleepers();
  thread_.join();
}

// A job stays in the list while it runs, so the queue is at work whenever that is not empty.
void Queue::serve() {
  block_signals();
  std::unique_lock held(lock_);
  for (;;) {
    changed_.wait(held, [this] { return stopped_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const Job& job = jobs_.front();
    held.unlock();
    if (!banned_) run(job);
    ++finished_;
    held.lock();
    jobs_.pop_front();
    if (jobs_.empty()) {
      end_work();
    } else {
      wake_sleepers();
    }
  }
}

void Queue::run(const Job& job) {
  try {
    streamer_.run(job.batch);
    if (stopped_) return;
    for (const UserFence& fence : job.fences) space_->store(fence.address, fence.value);
  } catch (const Hang& hang) {
    if (hang.requested) {
      fmt::print(stderr, "xe_sim: a queue of process {} hangs: {}\n", getpid(), hang.cause);
    } else if (!stopped_) {
      sim::violation("a queue is banned: " + hang.cause);
    }
    banned_ = true;
  }
}

}  // namespace xe::intel
