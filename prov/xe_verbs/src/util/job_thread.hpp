// A thread for jobs that may block for long. It exists only while it has work.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>

namespace xe {

// Jobs run one at a time, in order, and each is destroyed before the next starts. The object must
// live as long as the process.
class JobThread {
 public:
  using Job = std::function<void()>;

  explicit JobThread(const char* name) : name_(name) {}

  // Both throw if the thread cannot be started. After `add` the job then waits for the next call,
  // and after `add_or_drop` it never runs.
  void add(Job job);
  void add_or_drop(Job job);

  // Returns when the jobs that were added before the call have ended.
  void await_added();
  // Returns when no job is running, though more may be queued.
  void await_running();

 private:
  void start_locked();
  void run_jobs();

  const char* name_;
  std::mutex mutex_;
  std::deque<Job> jobs_;
  bool has_thread_ = false;

  std::mutex running_;             // Held around each job.
  std::atomic<pid_t> process_{0};  // A forked child has the locks, but not the thread.
};

}  // namespace xe
