#include "transport/ib/connector.hpp"

#include "util/counters.hpp"
#include "util/log.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"

namespace xe::ib {
namespace {

using namespace std::chrono_literals;

Error timed_out(const std::string& obstacle) {
  return {FI_ETIMEDOUT,
          fmt::format("the peer did not answer within {} ms (FI_XE_VERBS_CONNECT_TIMEOUT){}{}",
                      settings().connect_timeout.count(), obstacle.empty() ? "" : ": ", obstacle)};
}

}  // namespace

Status Connector::start(wire::Address& self) {
  Status status;
  with_async_blocked([&] {
    const Rail& rail = commons_.rails.front();
    status = datagrams_.start(rail, [this](const auto& arrival) { receive(arrival); });
    if (!status) return;
    self.gid = rail.port().gid;
    self.lid = rail.port().attributes.lid;
    self.queue_pair = datagrams_.queue_pair();
    self_ = self;
  });
  return status;
}

Result<Channel*> Connector::call(const wire::Address& address) {
  if (address.queue_pair == 0) return fail(FI_EHOSTUNREACH, "the peer has no RDMA NIC");
  if (address.queue_pair > kMax24Bit) return fail(FI_EINVAL, "the peer's address is damaged");
  Result<Channel*> result;
  with_async_blocked([&] {
    const auto known = peers_.find(address.endpoint);
    result = (known != peers_.end() ? known->second.get() : add_peer(address)).map([&](Peer* peer) {
      if (known == peers_.end()) follow(*peer, peer->handshake.on_time(Clock::now()));
      return &peer->channel;
    });
  });
  return result;
}

void Connector::confirm(const Channel& channel) {
  with_async_blocked([&] {
    Peer& peer = *peers_.at(channel.peer().endpoint);
    follow(peer, peer.handshake.on_packet());
  });
}

void Connector::forget(const Channel& channel) {
  with_async_blocked([&] {
    Peer& peer = *peers_.at(channel.peer().endpoint);
    const bool told = peer.handshake.state() == Handshake::State::ended;
    peer.handshake.end();
    if (!told && channel.notice() != Refusal::none) send(peer, Stage::refusal, channel.notice());
    peer.destination = {};
  });
}

std::vector<Connector::News> Connector::take_news() {
  const std::lock_guard lock(news_mutex_);
  return std::exchange(news_, {});
}

void Connector::stop() {
  with_async_blocked([&] {
    datagrams_.stop();
    clock_ = {};
  });
}

void Connector::send_last_words() {
  const auto deadline = Clock::now() + 1s;  // Each host that has gone can take as long.
  for (const auto& [endpoint, peer] : peers_) {
    const Refusal word = peer->channel.unsaid_goodbye();
    if (word == Refusal::none || peer->handshake.state() == Handshake::State::ended) continue;
    if (Clock::now() > deadline) break;
    send(*peer, Stage::refusal, word);
    datagrams_.flush();
  }
}

Result<Connector::Peer*> Connector::add_peer(const wire::Address& address) {
  std::unique_ptr<Peer> peer(
      new Peer{{commons_, address}, {Clock::now(), settings().connect_timeout, random_id()}});
  if (under_way_.empty()) {
    const Status started = keep(clock_, AsyncHandler::every(10ms, [this] { keep_time(); }));
    if (!started) return fail(started);
  }
  const auto place = peers_.emplace(address.endpoint, std::move(peer)).first;
  Peer* added = place->second.get();
  // Transfers give their locked memory back, so then each turn of the handshake tries again.
  if (const Status status = prepare(*added);
      !status && (status.error().code != FI_ENOMEM || !mr::holds_host_registrations())) {
    peers_.erase(place);
    return fail(status);
  }
  under_way_.push_back(added);
  return added;
}

Status Connector::prepare(Peer& peer) {
  if (peer.is_prepared()) return {};
  Status status = keep(peer.offer, peer.channel.prepare(prepared_));
  if (!status) {
    peer.obstacle = status.error().cause;
    return status;
  }
  ++prepared_;
  report({News::Kind::made, &peer.channel});
  return {};
}

void Connector::receive(const Datagrams::Arrival& arrival) {
  const auto greeting = parse_greeting(arrival.bytes);
  if (!greeting) return;
  const Envelope& envelope = greeting->envelope;
  if (const Refusal why = screen(envelope, identity(self_)); why != Refusal::none) {
    return turn_away(arrival, envelope, why);
  }
  if (const auto known = peers_.find(envelope.from.endpoint); known != peers_.end()) {
    Peer& peer = *known->second;
    if (identity(peer.channel.peer()) == envelope.from) advance(peer, *greeting);
  } else if (envelope.stage != Stage::request) {
    turn_away(arrival, envelope, Refusal::gave_up);
  } else if (const auto peer = add_peer(greeting->sender)) {
    advance(**peer, *greeting);
  } else {
    tell_user("cannot set up a connection: " + peer.error().cause);
    turn_away(arrival, envelope, Refusal::no_resources);
  }
}

// The refusal only echoes what the sender wrote, and so gives nothing away.
void Connector::turn_away(const Datagrams::Arrival& arrival, const Envelope& envelope,
                          Refusal why) {
  if (envelope.stage == Stage::refusal) return;
  if (why == Refusal::version && envelope.to == identity(self_)) {
    tell_user("refusing a connection: " + explain_refusal(envelope).cause);
  }
  if (const auto sender = datagrams_.sender_of(arrival)) {
    datagrams_.send(*sender, make_refusal(envelope.from, envelope.to, why).bytes());
  }
}

void Connector::advance(Peer& peer, const Greeting& greeting) {
  const bool needs_queues = greeting.envelope.stage != Stage::refusal && peer.handshake.under_way();
  if (needs_queues && !prepare(peer)) return;  // As if it had been lost.
  const auto step = peer.handshake.on_greeting(greeting.envelope.stage, Clock::now());
  if (step.ended) {
    return report({News::Kind::ended, &peer.channel, explain_refusal(greeting.envelope)});
  }
  if (const Status joined = step.join ? peer.channel.join(peer.offer, greeting.offer) : Status();
      !joined) {
    tell_user("cannot set up a connection: " + joined.error().cause);
    peer.handshake.end();
    send(peer, Stage::refusal, Refusal::no_resources);
    return report({News::Kind::ended, &peer.channel, joined.error()});
  }
  follow(peer, step);
}

void Connector::follow(Peer& peer, const Handshake::Step& step) {
  if (step.send) send(peer, *step.send);
  if (step.opened) {
    count(Counter::connections);
    report({News::Kind::opened, &peer.channel});
  }
  if (step.ended && !peer.is_prepared()) tell_user("cannot set up a connection: " + peer.obstacle);
  if (step.ended) report({News::Kind::ended, &peer.channel, timed_out(peer.obstacle)});
  if (!peer.handshake.under_way()) peer.destination = {};
}

void Connector::send(Peer& peer, Stage stage, Refusal why) {
  const wire::Address& address = peer.channel.peer();
  Greeting greeting = make_refusal(identity(address), identity(self_), why);
  if (stage != Stage::refusal) {
    if (!prepare(peer)) return;
    greeting = {
        {.stage = stage, .to = identity(address), .from = identity(self_)}, self_, peer.offer};
  }
  Status status;
  if (!peer.destination.route) {
    status = keep(peer.destination,
                  datagrams_.destination(address.gid, address.lid, address.queue_pair));
  }
  if (status) status = datagrams_.send(peer.destination, greeting.bytes());
  peer.obstacle = status ? "" : status.error().cause;
}

void Connector::keep_time() {
  datagrams_.poll();  // After this process was stopped, the answers are here already.
  // Hosts that do not answer make sending slow: the rest then wait for the next round, and other
  // callbacks get their turn.
  const auto start = Clock::now();
  auto now = start;
  for (size_t left = under_way_.size(); left > 0 && now - start < 50ms; --left) {
    Peer* peer = under_way_.front();
    under_way_.pop_front();
    follow(*peer, peer->handshake.on_time(now));
    if (peer->handshake.under_way()) under_way_.push_back(peer);
    now = Clock::now();
  }
  if (under_way_.empty()) clock_ = {};
}

void Connector::report(News news) {
  {
    const std::lock_guard lock(news_mutex_);
    news_.push_back(std::move(news));
  }
  commons_.call_attention();
}

}  // namespace xe::ib
