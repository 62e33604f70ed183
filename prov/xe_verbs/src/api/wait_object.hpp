// The descriptor that a thread sleeps on, for a queue or a counter.
#pragma once

#include <rdma/fi_eq.h>

#include <optional>

#include "base/bell.hpp"
#include "base/error.hpp"
#include "base/service.hpp"
#include "base/unique_fd.hpp"

namespace xe::api {

// libfabric's timeout in milliseconds, negative for none.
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
  explicit WaitObject(Bell& bell) : bell_(bell) {}
  WaitObject(const WaitObject&) = delete;
  WaitObject& operator=(const WaitObject&) = delete;
  ~WaitObject() { bell_.forget(event_.get()); }

  Status open(fi_wait_obj kind);

  // FI_GETWAIT and FI_GETWAITOBJ.
  int control(int command, void* argument);

  // Clears the descriptor and has the bell's next ring set it. False if there is none to sleep on.
  bool listen();
  void sleep(const Deadline& deadline) const;
  void wake() const;

 private:
  Bell& bell_;
  fi_wait_obj kind_ = FI_WAIT_NONE;
  UniqueFd event_;
};

}  // namespace xe::api
