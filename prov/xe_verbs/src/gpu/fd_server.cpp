// One connection carries one FdRequest. A fetch is answered with a probe slot and the descriptors.
// An unknown secret, or a revocation, closes the connection with no reply.
#include "gpu/fd_server.hpp"

#include <set>

#include "gpu/p2p_probe.hpp"
#include "gpu/reclaimer.hpp"
#include "gpu/revocation.hpp"
#include "util/random.hpp"
#include "util/socket_listener.hpp"
#include "util/staging_reason.hpp"

namespace xe::gpu {
namespace {

class FdServer {
 public:
  struct Entry {
    std::weak_ptr<Cached> owner;
    std::vector<int> descriptors;
    std::set<uint64_t> importers;  // The sockets that a revocation must go to.
  };

  Status listen() {
    Status started;
    if (name_ == 0) with_async_blocked([&] { started = start(); });
    return started;
  }

  Result<FdKey> add(Entry entry) {
    if (auto listening = listen(); !listening) return fail(listening);
    const FdKey fd_key{name_, random_id()};
    const std::lock_guard lock(mutex_);
    entries_.emplace(fd_key.secret, std::move(entry));
    return fd_key;
  }

  void remove(uint64_t secret) {
    std::unique_lock lock(mutex_);
    const auto entry = entries_.extract(secret);
    lock.unlock();
    if (!entry) return;
    for (const uint64_t importer : entry.mapped().importers) revoke(importer, secret);
  }

  // Returns an entry with no owner for an unknown secret.
  Entry find(uint64_t secret) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(secret);
    return found == entries_.end() ? Entry{} : found->second;
  }

  uint64_t name() const { return name_; }
  void set_on_revoked(OnRevoked on_revoked) { on_revoked_ = on_revoked; }

 private:
  using Next = SocketListener::Next;

  Status start() {
    if (name_ != 0) return {};
    const uint64_t name = random_id();
    auto listener = SocketListener::start(
        [name] { return listen_local(name); }, SocketListener::Connections::short_lived,
        [this](LocalConnection& connection) { return serve(connection.socket); });
    if (!listener) return fail(listener);
    listener_ = std::move(*listener);
    name_ = name;
    return {};
  }

  Next serve(UniqueFd& socket) {
    FdRequest request;
    const auto datagram =
        receive_datagram(socket.get(), std::as_writable_bytes(std::span(&request, 1)));
    if (!datagram) return datagram.error().code == FI_EAGAIN ? Next::wait_for_message : Next::done;
    if (datagram->size == sizeof request || datagram->size == sizeof request.secret) {
      if (request.kind == FdRequest::Kind::fetch) reply(socket.get(), request);
      if (request.kind == FdRequest::Kind::revoke) start_revocation(std::move(socket), request);
    }
    return Next::done;
  }

  void reply(int socket, const FdRequest& request) {
    const Entry entry = find(request.secret);
    const auto owner = entry.owner.lock();
    if (!owner) return;
    if (request.importer != 0) {
      heard_from(request.importer);
      const std::lock_guard lock(mutex_);
      const auto found = entries_.find(request.secret);
      if (found != entries_.end()) found->second.importers.insert(request.importer);
    }
    const auto slot = next_probe_slot();
    const Status sent = send_datagram(socket, bytes_of(slot), entry.descriptors);
    // The descriptors in flight among all of a user's processes count against each sender's limit.
    // A reply with none tells the peer to ask again. After any other failure it sees a hang-up.
    if (!sent && sent.error().code == ETOOMANYREFS) (void)send_datagram(socket, bytes_of(slot));
  }

  // The job holds the connection open, since its close tells the owner that the import is gone.
  void start_revocation(UniqueFd socket, const FdRequest& request) {
    const OnRevoked on_revoked = on_revoked_;
    if (on_revoked == nullptr) return;
    // The owner waits on this one, so the revocations that it sent earlier must be queued first.
    if (request.secret == FdRequest::kBarrier) listener_->poll_pending();
    reclaim_later([on_revoked, request, held = std::make_shared<UniqueFd>(std::move(socket))] {
      on_revoked(request.secret);
    });
  }

  std::atomic<uint64_t> name_{0};
  std::atomic<OnRevoked> on_revoked_{nullptr};
  std::mutex mutex_;
  std::map<uint64_t, Entry> entries_;  // By secret.
  std::unique_ptr<SocketListener> listener_;
};

FdServer& fd_server() {
  static FdServer& instance = *new FdServer;
  return instance;
}

}  // namespace

Result<std::shared_ptr<FdExport>> FdExport::make(const std::shared_ptr<Cached>& owner,
                                                 std::vector<int> descriptors) {
  const auto fd_key = fd_server().add({owner, std::move(descriptors), {}});
  if (!fd_key) return fail(fd_key);
  return std::make_shared<FdExport>(*fd_key);
}

FdExport::~FdExport() { fd_server().remove(fd_key_.secret); }

bool exported_here(const FdKey& fd_key) { return fd_key.socket == fd_server().name(); }

Result<std::shared_ptr<Cached>> exported_object(const FdKey& fd_key) {
  auto owner = fd_server().find(fd_key.secret).owner.lock();
  if (!owner) return not_exported();
  return owner;
}

Failure not_exported() { return fail(FI_ENOENT, StagingReason::not_exported); }

Result<uint64_t> listen_for_revocations(OnRevoked on_revoked) {
  fd_server().set_on_revoked(on_revoked);
  return fd_server().listen().map([] { return fd_server().name(); });
}

}  // namespace xe::gpu
