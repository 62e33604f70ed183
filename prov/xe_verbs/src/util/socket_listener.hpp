// The provider's one accept loop. It serves a listening Unix or TCP socket on the async thread, so
// that a peer can connect while the application is outside libfabric.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "util/async_thread.hpp"
#include "util/unix_socket.hpp"

namespace xe {

// Accepts connections and gives each to a handler. Connections to a Unix socket from another user
// are closed before the handler sees them.
//
// When accept() fails, usually for lack of descriptors, the connection stays queued and the socket
// stays readable. The listener must neither spin on that nor leave the peer waiting for ever, so it
// takes these steps in order:
//  1. It closes its spare descriptor, if it has one, and accepts into the freed place.
//  2. It tells the user, stops watching the socket, and retries on a timer.
//  3. After FI_XE_VERBS_CONNECT_TIMEOUT it replaces the socket, which resets the queued peers.
class SocketListener {
 public:
  // Returns a non-blocking socket that listens. Every call must bind the same address.
  using OpenSocket = std::function<Result<UniqueFd>()>;

  enum class Next {
    done,              // The listener closes the socket, unless the handler has moved it away.
    wait_for_message,  // The listener calls the handler again when the socket is readable.
  };

  // Called as soon as a connection is accepted, with the async thread's lock held, so it must not
  // block or destroy the listener. The socket is non-blocking. `peer_process` is zero for TCP.
  using Handler = std::function<Next(LocalConnection&)>;

  // Only a connection that is closed after one reply gives a spare descriptor back, so only a
  // listener for such connections keeps one.
  enum class Connections { short_lived, long_lived };

  static Result<std::unique_ptr<SocketListener>> start(OpenSocket open_socket,
                                                       Connections connections, Handler handler);

  SocketListener(const SocketListener&) = delete;
  SocketListener& operator=(const SocketListener&) = delete;
  // Once this returns, the handler is not running and will not run again.
  ~SocketListener();

  // Does the async thread's work now, on the calling thread. Unless accept() fails, the handler has
  // then seen every connection and first message that had arrived before the call.
  void poll();

  // Gives the handler each accepted connection that waits for a message. A handler may call it.
  void poll_pending();

 private:
  // A connection whose handler waits for a message.
  struct PendingConn {
    LocalConnection connection;
    AsyncHandler on_readable;
  };

  SocketListener(OpenSocket open_socket, Connections connections, Handler handler);

  Status watch_socket();
  bool accept_one();
  void serve(LocalConnection connection);
  void resume(std::list<PendingConn>::iterator pending);
  void restore_spare();
  void back_off(const Error& why);
  void retry_later();

  const OpenSocket open_socket_;
  const Connections connections_;
  const Handler handler_;

  // The rest is guarded by the async thread's lock.
  UniqueFd socket_;
  UniqueFd spare_;
  std::optional<AsyncHandler> on_readable_;  // Empty while the listener backs off.
  std::optional<AsyncHandler> retry_timer_;
  std::optional<Clock::time_point> failing_since_;
  std::list<PendingConn> pending_;
};

}  // namespace xe
