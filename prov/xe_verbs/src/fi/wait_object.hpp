// The wait object of a queue or counter, which is an eventfd that a thread can sleep on.
#pragma once

#include <rdma/fi_eq.h>

#include <optional>

#include "common/error.hpp"
#include "common/unique_fd.hpp"
#include "util/async_thread.hpp"
#include "util/wakeup_signal.hpp"

namespace xe::fi {

// The end of a libfabric timeout, which is given in milliseconds and is negative for none.
class Deadline {
 public:
  explicit Deadline(int timeout);
  int milliseconds_left() const;
  bool has_passed() const { return milliseconds_left() == 0; }

 private:
  std::optional<Clock::time_point> end_;
};

class WaitObject {
 public:
  explicit WaitObject(WakeupSignal& wakeup) : wakeup_(wakeup) {}
  WaitObject(const WaitObject&) = delete;
  WaitObject& operator=(const WaitObject&) = delete;
  ~WaitObject() { wakeup_.forget(event_.get()); }

  Status open(fi_wait_obj kind);

  // Implements FI_GETWAIT and FI_GETWAITOBJ.
  int control(int command, void* argument);

  // Clears the eventfd, and has the next wake-up signal set it. Returns false if this kind of wait
  // object has no descriptor to sleep on.
  bool listen();
  void sleep(const Deadline& deadline) const;
  void wake() const;

 private:
  WakeupSignal& wakeup_;
  fi_wait_obj kind_ = FI_WAIT_NONE;
  UniqueFd event_;
};

}  // namespace xe::fi
