// Reads connection requests, and accepts or rejects them.
#include "transport/shm/listener.hpp"

#include <array>

#include "util/log.hpp"
#include "wire/packets.hpp"

namespace xe::shm {

Result<std::unique_ptr<Listener>> Listener::open(const wire::Address& self,
                                                 AsyncEventFlag& events) {
  auto listener = std::make_unique<Listener>(self, events);
  auto sockets = SocketListener::start([name = self.endpoint] { return listen_local(name); },
                                       SocketListener::Connections::long_lived,
                                       [owner = listener.get()](LocalConnection& connection) {
                                         return owner->read_request(connection);
                                       });
  if (!sockets) return fail(sockets);
  listener->sockets_ = std::move(*sockets);
  return listener;
}

Listener::~Listener() {
  if (!sockets_) return;
  with_async_blocked([this] {
    sockets_->poll();
    for (Accepted& accepted : accepted_) accepted.end.ring.control().consumer_state = kClosed;
    sockets_.reset();
  });
}

std::vector<Listener::Accepted> Listener::take_accepted() {
  std::vector<Accepted> taken;
  with_async_blocked([&] {
    sockets_->poll();
    taken.swap(accepted_);
  });
  return taken;
}

// Handles a new connection's first datagram. A rejected peer is sent the reason before the socket
// closes, so that it can report it to its own user.
SocketListener::Next Listener::read_request(LocalConnection& connection) {
  using Next = SocketListener::Next;
  std::array<std::byte, sizeof(ConnRequest)> buffer{};
  const auto datagram = receive_datagram(connection.socket.get(), buffer);
  if (!datagram && datagram.error().code == FI_EAGAIN) return Next::wait_for_message;
  if (datagram && datagram->size == 0) return Next::done;  // The peer hung up without a request.
  auto accepted = datagram.and_then([&](const Datagram& request) {
    return accept_request(connection, request, Bytes(buffer).first(request.size));
  });
  if (accepted) {
    accepted_.push_back(std::move(*accepted));
    events_.raise();
    return Next::done;
  }
  tell_user("refused a local connection: " + accepted.error().cause);
  if (connection.socket) {
    (void)send_datagram(connection.socket.get(), wire::text_payload(accepted.error().cause));
  }
  return Next::done;
}

// Checks a request and maps its ring. Takes the socket out of `connection` if the request is valid.
Result<Listener::Accepted> Listener::accept_request(LocalConnection& connection,
                                                    const Datagram& datagram, Bytes bytes) {
  // The address is checked first, so that a peer of another version is told so by name.
  if (const auto address = wire::parse_address(bytes); !address) return fail(address);
  const auto request = take<ConnRequest>(bytes);
  if (!request || !request->shape.is_valid() || datagram.descriptors.size() != 1) {
    return fail(EPROTO, "the connection request is malformed");
  }
  if (request->token != self_.token) return fail(FI_EACCES, "the address has a wrong token");
  auto mapping = map_segment(datagram.descriptors[0].get(), request->shape.segment_size());
  if (!mapping) return fail(mapping);
  auto socket = ControlSocket::start(std::move(connection), events_);
  if (!socket) return fail(socket);
  return Accepted{request->source, {{std::move(*mapping), request->shape}, std::move(*socket)}};
}

}  // namespace xe::shm
