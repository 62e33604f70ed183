// The passive side of a connection. The async thread checks each connection request and maps its
// ring; the polling thread collects the rings later, and attaches them to channels.
#pragma once

#include <memory>
#include <vector>

#include "transport/shm/connection.hpp"
#include "util/socket_listener.hpp"

namespace xe::shm {

class Listener {
 public:
  // A ring that a peer has sent, and that no channel has yet.
  struct Accepted {
    wire::Address peer;
    RingEnd<Consumer> end;
  };

  // Listens on the socket named by `self`, and raises `events` for each ring that it accepts. Both
  // must outlive the listener.
  static Result<std::unique_ptr<Listener>> open(const wire::Address& self, AsyncEventFlag& events);

  Listener(const wire::Address& self, AsyncEventFlag& events) : self_(self), events_(events) {}
  // Marks the uncollected rings closed, so that their producers see an orderly shutdown.
  ~Listener();

  // Returns the rings that have arrived since the last call. That includes every request that was
  // sent before this call, even one that the async thread has not seen yet.
  std::vector<Accepted> take_accepted();

 private:
  SocketListener::Next read_request(LocalConnection& connection);
  Result<Accepted> accept_request(LocalConnection& connection, const Datagram& datagram,
                                  Bytes bytes);

  const wire::Address& self_;
  AsyncEventFlag& events_;
  std::vector<Accepted> accepted_;  // Guarded by the async thread's lock.
  std::unique_ptr<SocketListener> sockets_;
};

}  // namespace xe::shm
