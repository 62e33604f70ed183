// The active side of a connection: creates a ring and sends it to the peer.
#include "transport/shm/connection.hpp"

#include <array>

namespace xe::shm {

Result<RingEnd<Producer>> connect_ring(const wire::Address& self, const wire::Address& peer,
                                       RingShape shape, AsyncEventFlag& events) {
  auto connection = connect_local(peer.endpoint);
  if (!connection) return fail(connection);
  const auto segment = create_segment("xe_verbs ring", shape.segment_size());
  if (!segment) return fail(segment);
  auto mapping = Mapping::shared(segment->get(), shape.segment_size());
  if (!mapping) return fail(mapping);
  const ConnRequest request{self, peer.token, shape};
  const auto sent =
      send_datagram(connection->socket.get(), bytes_of(request), std::array{segment->get()});
  // The descriptors in flight among all of the user's processes count against our limit.
  // They drain as peers receive them, so the caller tries again.
  if (!sent && sent.error().code == ETOOMANYREFS) return fail(FI_EAGAIN, "{}", sent.error().cause);
  if (!sent) return fail(sent);
  auto socket = ControlSocket::start(std::move(*connection), events);
  if (!socket) return fail(socket);
  return RingEnd<Producer>{{std::move(*mapping), shape}, std::move(*socket)};
}

}  // namespace xe::shm
