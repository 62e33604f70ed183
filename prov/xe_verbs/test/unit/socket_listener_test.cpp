// Tests of the accept loop, on a Unix socket with a random name. Each runs in its own process, so
// it may use up that process's descriptors.
#include "util/socket_listener.hpp"

#include <criterion/criterion.h>
#include <poll.h>
#include <sys/resource.h>

#include <atomic>
#include <cstdlib>

#include "util/random.hpp"

using namespace xe;

namespace {

using Connections = SocketListener::Connections;

// Replies to each connection's first byte with the same byte.
struct EchoServer {
  explicit EchoServer(Connections connections)
      : listener(SocketListener::start([this] { return listen_local(name); }, connections,
                                       [this](LocalConnection& peer) { return echo(peer); })
                     .value()) {}

  SocketListener::Next echo(const LocalConnection& peer) {
    std::byte byte{};
    const auto datagram = receive_datagram(peer.socket.get(), {&byte, 1});
    if (!datagram && datagram.error().code == FI_EAGAIN) {
      ++waits;
      return SocketListener::Next::wait_for_message;
    }
    (void)send_datagram(peer.socket.get(), bytes_of(byte));
    return SocketListener::Next::done;
  }

  const uint64_t name = random_id();
  std::atomic<int> waits{0};
  std::unique_ptr<SocketListener> listener;
};

void send_byte(const LocalConnection& client) {
  cr_assert(send_datagram(client.socket.get(), bytes_of('x')).has_value());
}

// Waits for the reply. Returns false if the connection ends without one.
bool is_echoed(const LocalConnection& client) {
  pollfd request{client.socket.get(), POLLIN, 0};
  cr_assert_eq(::poll(&request, 1, -1), 1);
  std::byte byte{};
  return receive_datagram(client.socket.get(), {&byte, 1}) && byte == std::byte{'x'};
}

// Connects and sends, and fills `filler` with every free descriptor before the server can accept.
LocalConnection connect_with_no_descriptor_left(const EchoServer& server,
                                                std::vector<UniqueFd>& filler) {
  LocalConnection client;
  with_async_blocked([&] {
    client = connect_local(server.name).value();
    send_byte(client);
    const rlimit limit{64, 64};
    cr_assert_eq(::setrlimit(RLIMIT_NOFILE, &limit), 0);
    while (filler.emplace_back(::dup(client.socket.get()))) continue;
  });
  return client;
}

}  // namespace

TestSuite(socket_listener, .timeout = 120);

Test(socket_listener, waits_for_a_late_first_message) {
  const EchoServer server(Connections::long_lived);
  const LocalConnection client = connect_local(server.name).value();
  server.listener->poll();
  cr_assert(server.waits > 0);
  send_byte(client);
  cr_expect(is_echoed(client));
}

Test(socket_listener, poll_serves_every_queued_connection_without_the_async_thread) {
  const EchoServer server(Connections::long_lived);
  with_async_blocked([&] {
    std::vector<LocalConnection> clients;
    for (int i = 0; i < 3; ++i) send_byte(clients.emplace_back(connect_local(server.name).value()));
    server.listener->poll();
    for (const LocalConnection& client : clients) cr_expect(is_echoed(client));
  });
}

Test(socket_listener, serves_with_its_spare_descriptor) {
  const EchoServer server(Connections::short_lived);
  std::vector<UniqueFd> filler;
  cr_expect(is_echoed(connect_with_no_descriptor_left(server, filler)));
}

Test(socket_listener, retries_until_a_descriptor_is_free) {
  const EchoServer server(Connections::long_lived);
  std::vector<UniqueFd> filler;
  const LocalConnection client = connect_with_no_descriptor_left(server, filler);
  server.listener->poll();
  filler.clear();
  cr_expect(is_echoed(client));
}

Test(socket_listener, resets_queued_peers_after_the_timeout_and_then_serves_again) {
  ::setenv("FI_XE_VERBS_CONNECT_TIMEOUT", "10ms", 1);
  const EchoServer server(Connections::long_lived);
  std::vector<UniqueFd> filler;
  cr_expect(!is_echoed(connect_with_no_descriptor_left(server, filler)));
  with_async_blocked([&] { filler.clear(); });
  const LocalConnection client = connect_local(server.name).value();
  send_byte(client);
  cr_expect(is_echoed(client));
}
