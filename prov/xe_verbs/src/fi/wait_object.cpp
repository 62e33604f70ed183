// Implements deadlines and sleeping on an eventfd.
#include "fi/wait_object.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>

namespace xe::fi {

Deadline::Deadline(int timeout) {
  if (timeout >= 0) end_ = Clock::now() + std::chrono::milliseconds(timeout);
}

int Deadline::milliseconds_left() const {
  if (!end_) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(*end_ - Clock::now());
  return static_cast<int>(std::max<int64_t>(left.count(), 0));
}

Status WaitObject::open(fi_wait_obj kind) {
  kind_ = kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : kind;
  if (kind_ == FI_WAIT_NONE || kind_ == FI_WAIT_YIELD) return {};
  if (kind_ != FI_WAIT_FD)
    return fail(FI_ENOSYS, "the wait object must be a descriptor or a yield");
  event_ = UniqueFd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event_) return fail_call("eventfd");
  return {};
}

int WaitObject::control(int command, void* argument) {
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = kind_;
    return 0;
  }
  if (command != FI_GETWAIT) return -FI_ENOSYS;
  if (!event_) return -FI_ENODATA;
  *static_cast<int*>(argument) = event_.get();
  return 0;
}

bool WaitObject::listen() {
  if (!event_) return false;
  eventfd_t ignored = 0;
  ::eventfd_read(event_.get(), &ignored);
  wakeup_.listen(event_.get());
  return true;
}

void WaitObject::sleep(const Deadline& deadline) const {
  pollfd wanted{event_.get(), POLLIN, 0};
  ::poll(&wanted, 1, deadline.milliseconds_left());
}

void WaitObject::wake() const {
  if (event_) ::eventfd_write(event_.get(), 1);
}

}  // namespace xe::fi
