// The Unix socket that accompanies one ring. It first carries the ring's descriptor, and after that
// only wake-ups for the consumer. When it hangs up, the peer has gone.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "transport/shm/async_event_flag.hpp"
#include "util/async_thread.hpp"
#include "util/unix_socket.hpp"

namespace xe::shm {

class ControlSocket {
 public:
  // Takes the connection over and has the async thread read it. A hang-up raises `events`.
  static Result<std::unique_ptr<ControlSocket>> start(LocalConnection connection,
                                                      AsyncEventFlag& events);

  ControlSocket(LocalConnection connection, AsyncEventFlag& events)
      : connection_(std::move(connection)), events_(events) {}
  ~ControlSocket();

  pid_t peer_process() const { return connection_.peer_process; }

  // Which of the peer's threads its async thread is to wake. The value is the byte that is sent.
  enum class Wake : uint8_t { sleepers, service };
  void wake_peer(Wake which) const;

  bool has_hung_up() const { return hung_up_.load(std::memory_order_relaxed); }

  // Whether the socket has hung up or the peer's process has ended. Both are checked, because a
  // forked child keeps a dead parent's socket open. This makes a system call.
  bool peer_is_gone() const;

  // The reason that the peer gave for rejecting the connection, or an empty string.
  std::string reject_reason() const { return hung_up_ ? reject_reason_ : std::string(); }

 private:
  void on_readable();

  LocalConnection connection_;
  AsyncEventFlag& events_;
  std::string reject_reason_;  // The async thread writes this once, before it sets hung_up_.
  std::atomic<bool> hung_up_{false};
  AsyncHandler handler_;
};

}  // namespace xe::shm
