#include "gpu/revocation.hpp"

#include <poll.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "util/async_thread.hpp"
#include "util/exceptions.hpp"
#include "util/unix_socket.hpp"

namespace xe::gpu {
namespace {

constexpr std::chrono::seconds kMaxWait{1};

// The processes that import from this one, by the names of their sockets.
struct Importers {
  std::mutex mutex;
  std::set<uint64_t> told;  // They may not have acted yet.
  std::set<uint64_t> unresponsive;
};

Importers& importers() {
  static Importers& instance = *new Importers;
  return instance;
}

// The importer closes the connection once it has acted.
Result<UniqueFd> send_revocation(uint64_t importer, uint64_t secret) {
  auto connection = connect_local(importer);
  if (!connection) return fail(connection);
  const FdRequest request{secret, FdRequest::Kind::revoke};
  if (auto sent = send_datagram(connection->socket.get(), bytes_of(request)); !sent) {
    return fail(sent);
  }
  return std::move(connection->socket);
}

bool closes_by(int socket, Clock::time_point deadline) {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    pollfd watched{socket, POLLIN, 0};
    const int ready = ::poll(&watched, 1, static_cast<int>(std::max<int64_t>(left.count(), 0)));
    if (ready >= 0 || errno != EINTR) return ready > 0;
  }
}

}  // namespace

void revoke(uint64_t importer, uint64_t secret) noexcept {
  catch_to_errno([&] {
    if (!send_revocation(importer, secret)) return 0;
    const std::lock_guard lock(importers().mutex);
    if (!importers().unresponsive.contains(importer)) importers().told.insert(importer);
    return 0;
  });
}

void await_revocations() {
  // A second caller must not return while the first still waits for its revocations.
  static constinit std::mutex waiting;
  const std::lock_guard one_at_a_time(waiting);
  std::set<uint64_t> told;
  {
    const std::lock_guard lock(importers().mutex);
    told.swap(importers().told);
  }
  // An importer takes its connections in order. So when it has closed one that revokes nothing, it
  // has acted on the earlier ones, and those need not have been kept open.
  std::map<uint64_t, UniqueFd> sockets;
  for (const uint64_t importer : told) {
    if (auto socket = send_revocation(importer, FdRequest::kBarrier))
      sockets.emplace(importer, std::move(*socket));
  }
  const auto deadline = Clock::now() + kMaxWait;
  for (const auto& [importer, socket] : sockets) {
    if (closes_by(socket.get(), deadline)) continue;
    const std::lock_guard lock(importers().mutex);
    importers().unresponsive.insert(importer);
  }
}

void heard_from(uint64_t importer) {
  const std::lock_guard lock(importers().mutex);
  importers().unresponsive.erase(importer);
}

}  // namespace xe::gpu
