// Starts a service thread on demand, and paces its turns.
#include "util/service_thread.hpp"

#include <algorithm>

#include "common/thread.hpp"
#include "util/async_thread.hpp"
#include "util/exceptions.hpp"

namespace xe {

void ServiceThread::enable(TakeTurn take_turn) {
  const std::lock_guard lock(mutex_);
  take_turn_ = std::move(take_turn);
}

void ServiceThread::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  requested_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void ServiceThread::request() {
  const std::lock_guard lock(mutex_);
  if (!take_turn_ || stopping_) return;
  has_request_ = true;
  if (thread_.joinable()) {
    awake_ = true;
    return requested_.notify_one();
  }
  // If no thread can be started, the application's own polls do the work.
  catch_to_errno([this] {
    thread_ = start_thread("xe_verbs_rma", [this] { run(); });
    awake_ = true;
    return 0;
  });
}

void ServiceThread::run() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    requested_.wait(lock, [this] { return has_request_ || stopping_; });
    take_turns(lock);
  }
}

// The pause between turns grows while nothing happens, and faster while the application polls. Work
// does not put the deadline off, or ordinary messages would keep the thread awake for ever.
void ServiceThread::take_turns(std::unique_lock<std::mutex>& lock) {
  constexpr std::chrono::microseconds kShortestPause{8};
  constexpr std::chrono::microseconds kLongestPause{1000};
  auto pause = kShortestPause;
  auto deadline = Clock::now() + kLinger;
  for (Turn turn = Turn::idle; !stopping_;) {
    const auto now = Clock::now();
    if (has_request_ || turn == Turn::worked) pause = kShortestPause;
    if (std::exchange(has_request_, false)) deadline = now + kLinger;
    const bool is_last = now >= deadline;
    awake_ = !is_last;
    lock.unlock();
    turn = Turn::waiting;
    catch_to_errno([&] {
      turn = take_turn_(is_last);
      return 0;
    });
    lock.lock();
    if (is_last && turn == Turn::idle) return;
    if (turn == Turn::worked) continue;
    if (is_last) deadline = now + kLinger;
    requested_.wait_for(lock, pause, [this] { return has_request_ || stopping_; });
    pause = std::min(turn == Turn::skipped ? 4 * pause : pause + pause / 8, kLongestPause);
  }
}

}  // namespace xe
