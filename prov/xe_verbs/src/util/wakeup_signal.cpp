// Keeps the eventfds of sleeping threads, and writes to them.
#include "util/wakeup_signal.hpp"

#include <sys/eventfd.h>

namespace xe {

void WakeupSignal::listen(int event_fd) {
  const std::lock_guard lock(mutex_);
  std::erase(sleepers_, event_fd);
  sleepers_.push_back(event_fd);
  has_sleepers_ = true;
}

void WakeupSignal::forget(int event_fd) {
  const std::lock_guard lock(mutex_);
  std::erase(sleepers_, event_fd);
}

void WakeupSignal::wake_sleepers() {
  const std::lock_guard lock(mutex_);
  for (const int fd : sleepers_) ::eventfd_write(fd, 1);
  sleepers_.clear();
  has_sleepers_ = false;
}

}  // namespace xe
