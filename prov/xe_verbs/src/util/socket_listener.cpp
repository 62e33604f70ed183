// The accept loop, and its recovery from a failing accept().
#include "util/socket_listener.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "util/log.hpp"
#include "util/settings.hpp"

namespace xe {
namespace {

constexpr std::chrono::milliseconds kRetryPeriod{100};

// With no descriptor free, accept() fails in the same way whether or not a connection is queued.
bool has_queued_connection(int socket) {
  pollfd request{socket, POLLIN, 0};
  return ::poll(&request, 1, 0) != 0;
}

}  // namespace

Result<std::unique_ptr<SocketListener>> SocketListener::start(OpenSocket open_socket,
                                                              Connections connections,
                                                              Handler handler) {
  std::unique_ptr<SocketListener> listener(
      new SocketListener(std::move(open_socket), connections, std::move(handler)));
  Status status;
  with_async_blocked([&] {
    status = listener->watch_socket();
    listener->restore_spare();
  });
  if (!status) return fail(status);
  return listener;
}

SocketListener::SocketListener(OpenSocket open_socket, Connections connections, Handler handler)
    : open_socket_(std::move(open_socket)),
      connections_(connections),
      handler_(std::move(handler)) {}

SocketListener::~SocketListener() {
  with_async_blocked([this] {
    on_readable_.reset();
    retry_timer_.reset();
    pending_.clear();
  });
}

void SocketListener::poll() {
  with_async_blocked([this] {
    retry_timer_.reset();  // Whatever fails below starts it again.
    poll_pending();
    if (!watch_socket()) retry_later();
    // The bound is the length of the queue. Without it, a flood of connections would hold the lock.
    for (int accepted = 0; accepted <= SOMAXCONN && socket_; ++accepted) {
      if (!accept_one()) break;
    }
  });
}

// A connection that still waits goes to the back of the list, so each is tried once. A handler that
// calls this again may empty the list meanwhile.
void SocketListener::poll_pending() {
  for (size_t left = pending_.size(); left != 0 && !pending_.empty(); --left)
    resume(pending_.begin());
}

// Opens the socket and registers it with the async thread, where either is still to be done.
Status SocketListener::watch_socket() {
  if (on_readable_) return {};
  if (!socket_) {
    auto socket = open_socket_();
    if (!socket) return fail(socket);
    socket_ = std::move(*socket);
  }
  auto registered = AsyncHandler::readable(socket_.get(), [this] { accept_one(); });
  if (!registered) return fail(registered);
  on_readable_ = std::move(*registered);
  return {};
}

// Accepts and serves one connection. Returns false if the queue is empty or accept() fails.
bool SocketListener::accept_one() {
  sockaddr_storage peer{};
  const auto accept = [&]() -> Result<UniqueFd> {
    socklen_t size = sizeof peer;
    UniqueFd socket(::accept4(socket_.get(), reinterpret_cast<sockaddr*>(&peer), &size,
                              SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) return fail_call("accept");
    return socket;
  };
  auto socket = accept();
  if (!socket && spare_ && (socket.error().code == EMFILE || socket.error().code == ENFILE)) {
    spare_ = {};
    socket = accept();
  }
  if (!socket) {
    restore_spare();
    if (socket.error().code != EAGAIN && has_queued_connection(socket_.get())) {
      back_off(socket.error());
    } else {
      failing_since_.reset();
    }
    return false;
  }
  failing_since_.reset();
  auto connection = peer.ss_family == AF_UNIX ? check_same_user(std::move(*socket))
                                              : LocalConnection{std::move(*socket), 0};
  if (connection) {
    serve(std::move(*connection));
  } else if (connection.error().code == FI_EACCES) {
    log_warn("refused a local connection: {}", connection.error().cause);
  } else {
    tell_user("cannot accept a connection: " + connection.error().cause);
  }
  restore_spare();
  return true;
}

// Runs the handler, and keeps the connection if the handler waits for a message.
void SocketListener::serve(LocalConnection connection) {
  if (handler_(connection) == Next::done) {
    connection = {};  // Frees the descriptor before the spare one is restored.
    return;
  }
  const auto pending = pending_.insert(pending_.end(), {std::move(connection), {}});
  auto registered = AsyncHandler::readable(pending->connection.socket.get(),
                                           [this, pending] { resume(pending); });
  if (registered) {
    pending->on_readable = std::move(*registered);
  } else {
    retry_later();
  }
}

// Unregisters the socket before the handler runs, so that the handler may register it itself.
void SocketListener::resume(std::list<PendingConn>::iterator pending) {
  LocalConnection connection = std::move(pending->connection);
  pending_.erase(pending);
  serve(std::move(connection));
  restore_spare();
}

// If no descriptor is free, the next connection's end tries again.
void SocketListener::restore_spare() {
  if (connections_ == Connections::short_lived && !spare_) {
    spare_ = UniqueFd(::eventfd(0, EFD_CLOEXEC));
  }
}

void SocketListener::back_off(const Error& why) {
  tell_user("cannot accept a connection: " + why.cause);
  on_readable_.reset();
  retry_later();
  if (!failing_since_) failing_since_ = Clock::now();
  if (Clock::now() - *failing_since_ < settings().connect_timeout) return;
  failing_since_.reset();
  socket_ = {};
  (void)watch_socket();  // If this fails, the retry timer tries again.
}

void SocketListener::retry_later() {
  if (retry_timer_) return;
  // A timer needs no descriptor, and the async thread already runs, so this does not fail.
  retry_timer_ = AsyncHandler::every(kRetryPeriod, [this] { poll(); }).value_or(AsyncHandler());
}

}  // namespace xe
