#include "transport/shm/doorway.hpp"

#include <array>

#include "util/log.hpp"
#include "util/settings.hpp"
#include "wire/packets.hpp"

namespace xe::shm {

Result<Lane<Producer>> call(const wire::Address& self, const wire::Address& peer, RingShape shape,
                            Attention& attention) {
  auto connection = connect_local(peer.endpoint);
  if (!connection) return fail(connection);
  const auto segment = create_segment("xe_verbs ring", shape.segment_size());
  if (!segment) return fail(segment);
  auto mapping = Mapping::shared(segment->get(), shape.segment_size());
  if (!mapping) return fail(mapping);
  const Hello hello{self, peer.token, shape};
  const auto sent =
      send_datagram(connection->socket.get(), bytes_of(hello), std::array{segment->get()});
  if (!sent) return fail(sent);
  auto line = Line::watch(std::move(*connection), attention);
  if (!line) return fail(line);
  return Lane<Producer>{{std::move(*mapping), shape}, std::move(*line)};
}

Result<std::unique_ptr<Doorway>> Doorway::open(const wire::Address& self, Attention& attention) {
  auto listener = listen_local(self.endpoint);
  if (!listener) return fail(listener);
  auto doorway = std::make_unique<Doorway>(self, attention, std::move(*listener));
  Status status;
  with_async_blocked([&] { status = doorway->listen(); });
  if (!status) return fail(status);
  return doorway;
}

Doorway::~Doorway() {
  with_async_blocked([this] {
    listener_watch_ = {};
    answer();
    for (Caller& caller : callers_) caller.lane.ring.control().consumer_closure = kClosed;
    knocks_.clear();
  });
}

std::vector<Doorway::Caller> Doorway::take_callers() {
  std::vector<Caller> callers;
  with_async_blocked([&] {
    if (!listener_) listener_ = listen_local(self_.endpoint).value_or(UniqueFd());
    if (!listening_) (void)listen();  // On failure the next call tries again.
    answer();
    callers.swap(callers_);
  });
  return callers;
}

Status Doorway::listen() {
  return AsyncHandler::readable(listener_.get(), [this] { answer(); })
      .map([this](AsyncHandler watch) {
        listener_watch_ = std::move(watch);
        listening_ = true;
      });
}

void Doorway::answer() {
  for (;;) {
    auto connection = accept_local(listener_.get());
    if (connection) {
      Knock& knock = knocks_.emplace_back(Knock{std::move(*connection), {}});
      // Without an AsyncHandler the knock is still seen by the next take_callers.
      auto watch = AsyncHandler::readable(knock.connection.socket.get(), [this] { answer(); });
      if (watch) knock.watch = std::move(*watch);
    } else if (connection.error().code == FI_EACCES) {
      log_warn("refused a local caller: {}", connection.error().cause);
    } else {
      if (connection.error().code == FI_EAGAIN) {
        failing_since_.reset();
      } else {
        pause(connection.error());
      }
      break;
    }
  }
  knocks_.remove_if([this](Knock& knock) { return greet(knock); });
}

// The caller stays queued, and would keep the async thread spinning; take_callers tries again.
// If that stays in vain, a new socket turns the queued callers away, so that they do not hang.
void Doorway::pause(const Error& why) {
  tell_user("cannot take a local connection: " + why.cause);
  listener_watch_ = {};
  listening_ = false;
  if (!failing_since_) failing_since_ = Clock::now();
  if (Clock::now() - *failing_since_ < settings().connect_timeout) return;
  failing_since_.reset();
  listener_ = {};
}

// Returns whether the knock is dealt with.
bool Doorway::greet(Knock& knock) {
  std::array<std::byte, sizeof(Hello)> buffer{};
  const int socket = knock.connection.socket.get();
  const auto datagram = receive_datagram(socket, buffer);
  if (!datagram && datagram.error().code == FI_EAGAIN) return false;
  if (datagram && datagram->size == 0) return true;
  auto caller = datagram.and_then(
      [&](const Datagram& hello) { return admit(knock, hello, Bytes(buffer).first(hello.size)); });
  if (caller) {
    callers_.push_back(std::move(*caller));
    attention_.raise();
    return true;
  }
  tell_user("refused a local caller: " + caller.error().cause);
  if (knock.connection.socket) {
    (void)send_datagram(socket, wire::text_payload(caller.error().cause));
  }
  return true;
}

Result<Doorway::Caller> Doorway::admit(Knock& knock, const Datagram& datagram, Bytes bytes) {
  if (const auto address = wire::parse_address(bytes); !address) return fail(address);
  const auto hello = take<Hello>(bytes);
  if (!hello || !hello->shape.is_valid() || datagram.descriptors.size() != 1) {
    return fail(EPROTO, "the greeting is malformed");
  }
  if (hello->token != self_.token) return fail(FI_EACCES, "the address has a wrong token");
  auto mapping = map_segment(datagram.descriptors[0].get(), hello->shape.segment_size());
  if (!mapping) return fail(mapping);
  knock.watch = {};
  auto line = Line::watch(std::move(knock.connection), attention_);
  if (!line) return fail(line);
  return Caller{hello->caller, {{std::move(*mapping), hello->shape}, std::move(*line)}};
}

}  // namespace xe::shm
