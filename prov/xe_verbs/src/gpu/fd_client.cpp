#include "gpu/fd_client.hpp"

#include <atomic>

#include "common/process_identity.hpp"
#include "gpu/revocation.hpp"
#include "util/settings.hpp"
#include "util/staging_reason.hpp"
#include "util/unix_socket.hpp"

namespace xe::gpu {
namespace {

Failure owner_gone() { return fail(FI_ECONNREFUSED, StagingReason::owner_gone); }

// A fetch that waits for its reply.
struct PendingFetch final : Cached {
  PendingFetch() { ++count; }
  ~PendingFetch() override { --count; }

  static inline std::atomic<size_t> count{0};
  LocalConnection connection;
};

// Pending fetches expire, because a reply that nobody collects would keep its memory allocated.
IdleCache& requests() {
  static IdleCache& instance = *new IdleCache({UINT64_MAX, 0, settings().connect_timeout});
  return instance;
}

Result<std::shared_ptr<PendingFetch>> send_request(const FdKey& fd_key, OnRevoked on_revoked) {
  // Near the descriptor limit few fetches may be pending, or an all-to-all would take one for each
  // peer. The last socket tells how near it is, so a refused fetch need not connect. The lock in
  // fetch_fds guards the flag.
  constexpr size_t kMaxPendingNearLimit = 4;
  static constinit bool was_near_limit = false;
  if (was_near_limit && PendingFetch::count >= kMaxPendingNearLimit) {
    return fail(FI_EAGAIN, "earlier fetches hold the last descriptors");
  }
  FdRequest fetch{fd_key.secret};
  if (on_revoked != nullptr) {
    const auto socket = listen_for_revocations(on_revoked);
    if (!socket) return fail(socket);
    fetch.importer = *socket;
  }
  auto connection = connect_local(fd_key.socket);
  if (!connection) {
    if (connection.error().code == FI_ECONNREFUSED) return owner_gone();
    if (connection.error().code != FI_EACCES) return fail(connection);
    return fail(FI_EACCES, StagingReason::other_user);
  }
  was_near_limit = is_near_descriptor_limit(connection->socket.get());
  auto sent = send_datagram(connection->socket.get(), bytes_of(fetch));
  if (!sent) return fail(sent);
  auto request = std::make_shared<PendingFetch>();
  request->connection = std::move(*connection);
  return request;
}

Result<FdReply> collect(const LocalConnection& connection) {
  FdReply reply;
  auto answer = receive_datagram(connection.socket.get(),
                                 std::as_writable_bytes(std::span(&reply.probe_slot, 1)));
  if (!answer) {
    const int code = answer.error().code;
    // A child of the owner may keep its socket open.
    const bool gone =
        code == FI_EAGAIN && ProcessIdentity::from_pid(connection.peer_process).has_ended();
    return gone || code == FI_ECONNRESET ? owner_gone() : fail(answer);
  }
  if (answer->size == 0) return not_exported();
  reply.descriptors = std::move(answer->descriptors);
  return reply;
}

}  // namespace

bool has_pending_fetches() { return PendingFetch::count != 0; }

Result<FdReply> fetch_fds(const FdKey& fd_key, OnRevoked on_revoked) {
  // Without the lock, the second of two threads that wait for one reply would see the connection
  // close and take that for a refusal.
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  const IdleCache::Key key{nullptr, fd_key.secret};
  auto request = requests().find<PendingFetch>(key);
  if (!request) {
    auto sent = send_request(fd_key, on_revoked);
    if (!sent) return fail(sent);
    request = std::move(*sent);
    if (auto kept = requests().insert(key, request); !kept) return fail(kept);
  }
  auto reply = collect(request->connection);
  if (reply || reply.error().code != FI_EAGAIN) requests().erase(key);
  // The owner could not attach the descriptors just now, so the next call asks again.
  if (reply && reply->descriptors.empty()) {
    return fail(FI_EAGAIN, "too many descriptors are in flight");
  }
  return reply;
}

}  // namespace xe::gpu
