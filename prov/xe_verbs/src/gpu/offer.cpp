// One connection carries one OfferRequest. A fetch has one answer: a sample slot with the
// descriptors. A refusal or a revocation closes the connection unanswered.
#include "gpu/offer.hpp"

#include <sys/eventfd.h>

#include <csignal>
#include <list>
#include <set>

#include "gpu/idle_cache.hpp"
#include "gpu/peer.hpp"
#include "gpu/reclaimer.hpp"
#include "gpu/revocation.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"
#include "util/unix_socket.hpp"

namespace xe::gpu {
namespace {

Failure withdrawn() { return fail(FI_ENOENT, "the memory's owner does not share it"); }
Failure owner_gone() { return fail(FI_ECONNREFUSED, "the process that owns the memory is gone"); }

template <class T>
std::span<std::byte> room_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

class Desk {
 public:
  struct Item {
    std::weak_ptr<Cached> owner;
    std::vector<int> descriptors;
    std::set<uint64_t> importers;
  };

  Status listen() {
    Status opened;
    if (name_ == 0) with_async_blocked([&] { opened = open(); });
    return opened;
  }

  Result<Ticket> add(Item item) {
    if (auto listening = listen(); !listening) return fail(listening);
    const Ticket ticket{name_, random_id()};
    const std::lock_guard lock(mutex_);
    items_.emplace(ticket.secret, std::move(item));
    return ticket;
  }

  void remove(uint64_t secret) {
    std::unique_lock lock(mutex_);
    const auto item = items_.extract(secret);
    lock.unlock();
    if (!item) return;
    for (const uint64_t importer : item.mapped().importers) revoke(importer, secret);
  }

  Item find(uint64_t secret) {
    const std::lock_guard lock(mutex_);
    const auto found = items_.find(secret);
    return found == items_.end() ? Item{} : found->second;
  }

  uint64_t name() const { return name_; }

  std::atomic<OnRevoked> on_revoked{nullptr};

 private:
  struct Caller {
    std::shared_ptr<UniqueFd> socket;
    AsyncHandler watch;
  };

  Status open() {
    if (name_ != 0) return {};
    const uint64_t name = random_id();
    auto listener = listen_local(name);
    if (!listener) return fail(listener);
    auto watch = AsyncHandler::readable(listener->get(), [this] { accept(); });
    if (!watch) return fail(watch);
    listener_ = std::move(*listener);
    watch_ = std::move(*watch);
    reserve_descriptor();
    name_ = name;
    return {};
  }

  void reserve_descriptor() { reserve_ = UniqueFd(::eventfd(0, EFD_CLOEXEC)); }

  void accept() {
    auto connection = accept_local(listener_.get());
    if (!connection && connection.error().code == FI_EMFILE) {
      // A caller left in the queue would wait for ever, and keep this callback running.
      reserve_ = UniqueFd();
      connection = accept_local(listener_.get());
    }
    // Requests that were sent before this connection was made must be acted on before its own.
    callers_.remove_if([this](Caller& caller) { return answer(caller); });
    if (connection) await(std::move(connection->socket));
    connection = LocalConnection{};
    if (!reserve_) reserve_descriptor();
  }

  void await(UniqueFd socket) {
    const auto caller =
        callers_.insert(callers_.end(), {std::make_shared<UniqueFd>(std::move(socket)), {}});
    auto watch = AsyncHandler::readable(caller->socket->get(), [this, caller] {
      if (!answer(*caller)) return;
      callers_.erase(caller);
      if (!reserve_) reserve_descriptor();
    });
    if (watch) caller->watch = std::move(*watch);
    if (answer(*caller) || !watch) callers_.erase(caller);
  }

  // False while the request has not come.
  bool answer(const Caller& caller) {
    OfferRequest request;
    const auto datagram = receive_datagram(caller.socket->get(), room_of(request));
    if (!datagram) return datagram.error().code != FI_EAGAIN;
    if (datagram->size != sizeof request && datagram->size != sizeof request.secret) return true;
    if (request.kind == OfferRequest::Kind::fetch) deliver(caller.socket->get(), request);
    const OnRevoked let_go = on_revoked;
    if (request.kind == OfferRequest::Kind::revoke && let_go != nullptr) {
      // The job holds the connection open, since its close tells the owner that we have let go.
      reclaim_later([let_go, request, socket = caller.socket] { let_go(request.secret); });
    }
    return true;
  }

  void deliver(int socket, const OfferRequest& request) {
    const Item item = find(request.secret);
    const auto owner = item.owner.lock();
    if (!owner) return;
    if (request.importer != 0) {
      heard_from(request.importer);
      const std::lock_guard lock(mutex_);
      const auto offered = items_.find(request.secret);
      if (offered != items_.end()) offered->second.importers.insert(request.importer);
    }
    // If this fails, the caller sees the connection close.
    (void)send_datagram(socket, bytes_of(next_sample_slot()), item.descriptors);
  }

  std::atomic<uint64_t> name_{0};
  std::mutex mutex_;
  std::map<uint64_t, Item> items_;

  // The async thread's.
  UniqueFd listener_;
  UniqueFd reserve_;
  AsyncHandler watch_;
  std::list<Caller> callers_;
};

Desk& desk() {
  static Desk& instance = *new Desk;
  return instance;
}

struct Request final : Cached {
  LocalConnection connection;
};

// An answer that nobody collects would keep its memory allocated.
IdleCache& requests() {
  static IdleCache& instance = *new IdleCache({UINT64_MAX, 0, settings().connect_timeout});
  return instance;
}

Result<std::shared_ptr<Request>> send_request(const Ticket& ticket, OnRevoked on_revoked) {
  OfferRequest fetch{ticket.secret};
  if (on_revoked != nullptr) {
    if (auto listening = desk().listen(); !listening) return fail(listening);
    desk().on_revoked = on_revoked;
    fetch.importer = desk().name();
  }
  auto connection = connect_local(ticket.socket);
  if (!connection) {
    if (connection.error().code == FI_ECONNREFUSED) return owner_gone();
    if (connection.error().code != FI_EACCES) return fail(connection);
    return fail(FI_EACCES, "the memory belongs to another user");
  }
  auto sent = send_datagram(connection->socket.get(), bytes_of(fetch));
  if (!sent) return fail(sent);
  auto request = std::make_shared<Request>();
  request->connection = std::move(*connection);
  return request;
}

Result<Delivery> collect(const LocalConnection& connection) {
  Delivery delivery;
  auto answer = receive_datagram(connection.socket.get(), room_of(delivery.sample_slot));
  if (!answer) {
    const int code = answer.error().code;
    // A child of the owner may keep its socket open.
    const bool gone =
        code == FI_EAGAIN && ::kill(connection.peer_process, 0) != 0 && errno == ESRCH;
    return gone || code == FI_ECONNRESET ? owner_gone() : fail(answer);
  }
  if (answer->descriptors.empty()) return withdrawn();
  delivery.descriptors = std::move(answer->descriptors);
  return delivery;
}

}  // namespace

Result<std::shared_ptr<Offer>> Offer::make(const std::shared_ptr<Cached>& owner,
                                           std::vector<int> descriptors) {
  const auto ticket = desk().add({owner, std::move(descriptors), {}});
  if (!ticket) return fail(ticket);
  return std::make_shared<Offer>(*ticket);
}

Offer::~Offer() { desk().remove(ticket_.secret); }

bool offered_here(const Ticket& ticket) { return ticket.socket == desk().name(); }

Result<std::shared_ptr<Cached>> offered_owner(const Ticket& ticket) {
  auto owner = desk().find(ticket.secret).owner.lock();
  if (!owner) return withdrawn();
  return owner;
}

Result<Delivery> fetch_offer(const Ticket& ticket, OnRevoked on_revoked) {
  // Of two threads that wait for one answer, the second would take the close for a refusal.
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  const IdleCache::Key key{nullptr, ticket.secret};
  auto request = requests().find<Request>(key);
  if (!request) {
    auto sent = send_request(ticket, on_revoked);
    if (!sent) return fail(sent);
    request = std::move(*sent);
    if (auto kept = requests().insert(key, request); !kept) return fail(kept);
  }
  auto delivery = collect(request->connection);
  if (delivery || delivery.error().code != FI_EAGAIN) requests().erase(key);
  return delivery;
}

}  // namespace xe::gpu
