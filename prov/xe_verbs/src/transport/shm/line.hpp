// The socket behind one ring. It carries the ring's descriptor, then only wake-ups; its hanging up
// is how the death of a peer is seen.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "util/async_thread.hpp"
#include "util/unix_socket.hpp"
#include "util/wakeup_signal.hpp"

namespace xe::shm {

// How the async thread calls for Transport::poll's slow part.
struct Attention {
  void raise() {
    raised.store(true);
    wakeup.notify();
  }

  WakeupSignal& wakeup;
  std::atomic<bool> raised{false};
};

class Line {
 public:
  static Result<std::unique_ptr<Line>> watch(LocalConnection connection, Attention& attention);

  Line(LocalConnection connection, Attention& attention)
      : connection_(std::move(connection)), attention_(attention) {}
  ~Line();

  pid_t peer_process() const { return connection_.peer_process; }
  void wake_peer() const;

  // A forked child keeps a dead parent's socket open, so the process is asked after too.
  bool is_dead() const;

  // What the peer said before it hung up, if anything.
  std::string refusal() const { return hung_up_ ? refusal_ : std::string(); }

 private:
  void on_readable();

  LocalConnection connection_;
  Attention& attention_;
  std::string refusal_;
  std::atomic<bool> hung_up_{false};
  AsyncHandler watch_;
};

}  // namespace xe::shm
