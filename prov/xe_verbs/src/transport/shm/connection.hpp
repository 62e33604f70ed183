// Connects one direction between two endpoints on a node. The producer creates the ring and sends
// its descriptor with the connection request, so it can write packets at once, whatever the peer is
// doing. No reply is sent unless the request is rejected. listener.hpp has the passive side.
#pragma once

#include <memory>

#include "transport/shm/control_socket.hpp"
#include "transport/shm/ring.hpp"
#include "wire/address.hpp"

namespace xe::shm {

// The first datagram on a control socket. Its layout is part of the wire format.
struct ConnRequest {
  wire::Address source;
  uint64_t token;  // From the destination's address; it proves that the source was given that.
  RingShape shape;
};

// One end of a ring, Producer or Consumer, with its socket.
template <class Ring>
struct RingEnd {
  Ring ring;
  std::unique_ptr<ControlSocket> socket;  // Null while the ring is not connected.
};

// Creates a ring and sends it to `peer`. Fails with FI_EAGAIN while the peer's accept queue is
// full or too many descriptors are in flight, and with FI_ECONNREFUSED if nothing listens at its
// address.
Result<RingEnd<Producer>> connect_ring(const wire::Address& self, const wire::Address& peer,
                                       RingShape shape, AsyncEventFlag& events);

}  // namespace xe::shm
