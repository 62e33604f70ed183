// A domain's service thread. It makes progress in place of an application that is not polling, when
// a peer waits for this process or when an RMA of its own needs a further step.
//
// The thread starts at the first request. It takes turns for a while, and until it is idle.
// Then it sleeps until the next request. So a program that polls in time never runs it.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace xe {

class ServiceThread {
 public:
  // How long the thread goes on taking turns after a request.
  static constexpr std::chrono::milliseconds kLinger{20};

  enum class Turn {
    skipped,  // The application is polling, or holds the lock.
    idle,     // There was nothing to do, and nothing is unfinished.
    waiting,  // Something is unfinished that only polling can finish.
    worked,
  };
  // Takes one turn. The last turn before a sleep must look even if the application is polling.
  using TakeTurn = std::function<Turn(bool is_last)>;

  ServiceThread() = default;
  ServiceThread(const ServiceThread&) = delete;
  ServiceThread& operator=(const ServiceThread&) = delete;
  ~ServiceThread() { stop(); }

  // Requests have no effect until this has been called, once.
  void enable(TakeTurn take_turn);
  // Ends the thread for good.
  void stop();

  // Asks for a turn at once. Any thread may call it.
  void request();
  // Makes sure that turns go on until one is idle. The caller holds the lock that a turn takes.
  void keep_awake() {
    if (!awake_.load(std::memory_order_relaxed)) request();
  }

 private:
  void run();
  void take_turns(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable requested_;
  TakeTurn take_turn_;
  std::thread thread_;
  bool has_request_ = false;
  bool stopping_ = false;
  // It is cleared before the last turn, so work that this turn misses makes a new request.
  std::atomic<bool> awake_{false};
};

}  // namespace xe
