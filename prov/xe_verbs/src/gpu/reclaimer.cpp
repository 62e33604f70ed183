#include "gpu/reclaimer.hpp"

#include <unistd.h>

#include <atomic>
#include <deque>
#include <mutex>

#include "common/thread.hpp"
#include "util/exceptions.hpp"

namespace xe::gpu {
namespace {

struct Reclaimer {
  std::mutex mutex;
  std::deque<std::function<void()>> jobs;
  bool has_thread = false;

  std::mutex running;             // Held around each job.
  std::atomic<pid_t> process{0};  // A forked child has the locks, but not the thread.
};

Reclaimer& reclaimer() {
  static Reclaimer& instance = *new Reclaimer;
  return instance;
}

void run_jobs() {
  for (Reclaimer& self = reclaimer();;) {
    const std::lock_guard running(self.running);
    std::unique_lock lock(self.mutex);
    self.has_thread = !self.jobs.empty();
    if (!self.has_thread) return;
    const std::function<void()> job = std::move(self.jobs.front());
    self.jobs.pop_front();
    lock.unlock();
    catch_to_errno([&] {
      job();
      return 0;
    });
  }
}

}  // namespace

// If the thread cannot be started, the job waits for the next call.
void reclaim_later(std::function<void()> job) {
  Reclaimer& self = reclaimer();
  const std::lock_guard lock(self.mutex);
  self.process = ::getpid();
  self.jobs.push_back(std::move(job));
  if (self.has_thread) return;
  start_thread("xe_verbs_free", run_jobs).detach();
  self.has_thread = true;
}

void await_running_reclaim() {
  if (reclaimer().process != ::getpid()) return;
  const std::lock_guard running(reclaimer().running);
}

}  // namespace xe::gpu
