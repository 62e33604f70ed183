#include "util/wakeup_signal.hpp"

#include <sys/eventfd.h>

namespace xe {

void WakeupSignal::listen(int event_fd) {
  const std::lock_guard lock(mutex_);
  std::erase(listeners_, event_fd);
  listeners_.push_back(event_fd);
  has_listeners_ = true;
}

void WakeupSignal::forget(int event_fd) {
  const std::lock_guard lock(mutex_);
  std::erase(listeners_, event_fd);
}

void WakeupSignal::wake_listeners() {
  const std::lock_guard lock(mutex_);
  for (const int fd : listeners_) ::eventfd_write(fd, 1);
  listeners_.clear();
  has_listeners_ = false;
}

}  // namespace xe
