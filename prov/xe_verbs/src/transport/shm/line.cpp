#include "transport/shm/line.hpp"

#include <array>
#include <csignal>

#include "wire/packets.hpp"

namespace xe::shm {

Result<std::unique_ptr<Line>> Line::watch(LocalConnection connection, Attention& attention) {
  auto line = std::make_unique<Line>(std::move(connection), attention);
  Status status;
  with_async_blocked([&] {
    status = AsyncHandler::readable(line->connection_.socket.get(), [self = line.get()] {
               self->on_readable();
             }).map([&](AsyncHandler watch) { line->watch_ = std::move(watch); });
  });
  if (!status) return fail(status);
  return line;
}

Line::~Line() {
  with_async_blocked([this] { watch_ = {}; });
}

void Line::wake_peer() const {
  // A full socket already holds a wake-up, and a broken one is noticed by its AsyncHandler.
  (void)send_datagram(connection_.socket.get(), bytes_of(char{}));
}

bool Line::is_dead() const {
  return hung_up_ || (::kill(peer_process(), 0) != 0 && errno == ESRCH);
}

void Line::on_readable() {
  std::array<std::byte, wire::kMaxCause> buffer{};
  const auto datagram = receive_datagram(connection_.socket.get(), buffer);
  if (!datagram && datagram.error().code == FI_EAGAIN) return;
  if (datagram && datagram->size == 1) return attention_.wakeup.notify();
  if (datagram) refusal_ = wire::carried_text(Bytes(buffer).first(datagram->size));
  hung_up_ = true;
  watch_ = {};
  attention_.raise();
}

}  // namespace xe::shm
