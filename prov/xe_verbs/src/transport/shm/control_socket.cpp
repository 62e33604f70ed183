// Sends and receives wake-ups on a ring's socket, and notices when it hangs up.
#include "transport/shm/control_socket.hpp"

#include <array>

#include "common/process_identity.hpp"
#include "wire/packets.hpp"

namespace xe::shm {

Result<std::unique_ptr<ControlSocket>> ControlSocket::start(LocalConnection connection,
                                                            AsyncEventFlag& events) {
  auto socket = std::make_unique<ControlSocket>(std::move(connection), events);
  Status status;
  // The callback may reset handler_, so it must not run before handler_ has been assigned.
  with_async_blocked([&] {
    status = AsyncHandler::readable(socket->connection_.socket.get(), [self = socket.get()] {
               self->on_readable();
             }).map([&](AsyncHandler handler) { socket->handler_ = std::move(handler); });
  });
  if (!status) return fail(status);
  return socket;
}

ControlSocket::~ControlSocket() {
  with_async_blocked([this] { handler_ = {}; });
}

void ControlSocket::wake_peer(Wake which) const {
  // Failure is harmless: a full socket already holds a wake-up, and on_readable sees a broken one.
  (void)send_datagram(connection_.socket.get(), bytes_of(which));
}

bool ControlSocket::peer_is_gone() const {
  return hung_up_ || ProcessIdentity::from_pid(peer_process()).has_ended();
}

// Runs on the async thread. One byte is a wake-up. Anything else ends the connection: a longer
// datagram is the reason for a rejection, and an empty one or an error is a hang-up.
void ControlSocket::on_readable() {
  std::array<std::byte, wire::kMaxCause> buffer{};
  const auto datagram = receive_datagram(connection_.socket.get(), buffer);
  if (!datagram && datagram.error().code == FI_EAGAIN) return;
  if (datagram && datagram->size == 1) {
    if (static_cast<Wake>(buffer[0]) == Wake::service) events_.wake_service();
    return events_.wake_sleepers();
  }
  if (datagram) reject_reason_ = wire::carried_text(Bytes(buffer).first(datagram->size));
  hung_up_ = true;
  handler_ = {};
  events_.raise();
}

}  // namespace xe::shm
