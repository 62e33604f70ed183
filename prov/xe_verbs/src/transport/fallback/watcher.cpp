// Watches the provider's descriptor whenever the application does not poll.
#include "transport/fallback/watcher.hpp"

namespace xe::fallback {

using namespace std::chrono_literals;

Status Watcher::start() {
  Status status;
  with_async_blocked([&] {
    core_.is_quiet();
    status = watch();
  });
  return status;
}

void Watcher::stop() {
  with_async_blocked([this] {
    readable_.reset();
    timer_.reset();
  });
}

// If the timer cannot be started, the application's own polls do all the work.
void Watcher::begin_use() {
  with_async_blocked([this] {
    is_in_use_ = true;
    if (timer_) return;
    if (auto timer = AsyncHandler::every(10ms, [this] { on_timer(); })) timer_ = std::move(*timer);
  });
}

// The descriptor is left alone while the application polls, or every packet would wake this thread.
Status Watcher::watch() {
  if (readable_) return {};
  const auto on_readable = [this] {
    begin_use();
    if (!was_polled_) return look();
    readable_.reset();
    wakeup_.notify();
  };
  return AsyncHandler::readable(core_.wait_fd(), on_readable).map([this](AsyncHandler handler) {
    readable_ = std::move(handler);
  });
}

// Only a poll can handle a completion, so the domain's service thread is asked for one.
void Watcher::look() {
  if (core_.is_quiet() && !is_poll_due_ && watch()) return;
  readable_.reset();
  wakeup_.notify();
  wakeup_.service().request();
}

void Watcher::arm() {
  with_async_blocked([this] {
    if (!core_.is_quiet() || is_poll_due_ || !watch()) wakeup_.notify();
  });
}

void Watcher::on_timer() {
  if (!was_polled_.exchange(false)) look();
  if (Clock::now() < next_tick_) return;
  next_tick_ = Clock::now() + 1s;
  tick_due_ = true;
}

}  // namespace xe::fallback
