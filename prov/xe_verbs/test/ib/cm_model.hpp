// Runs the connection manager's real state machines and scheduler in simulated time, over a network
// that loses, duplicates and reorders datagrams.
#pragma once

#include <criterion/criterion.h>

#include <map>
#include <random>

#include "transport/ib/cm_scheduler.hpp"

namespace xe::test {

using namespace std::chrono_literals;

constexpr auto kCmTimeout = 120s;

class ModelEndpoint;

struct ModelNetwork {
  struct Datagram {
    ModelEndpoint* from;
    ModelEndpoint* to;
    ib::CmMessage message;
  };

  explicit ModelNetwork(unsigned seed) : random(seed) {}

  bool chance(unsigned percent) { return random() % 100 < percent; }
  void send(const Datagram& datagram, Clock::time_point when) {
    const ib::CmHeader& header = datagram.message.header;
    ++sent;
    if (!is_up[header.from_rail] || !is_up[header.to_rail] || chance(loss_percent)) return;
    do {
      in_flight.emplace(when + 1ms * (random() % longest_delay.count()), datagram);
    } while (chance(repeat_percent));
  }
  // Advances the time by a tick of the connection manager's timer.
  void tick();
  void run(Clock::duration time) {
    for (const auto end = now + time; now < end;) tick();
  }

  std::mt19937 random;
  Clock::time_point now;
  unsigned loss_percent = 0;
  unsigned repeat_percent = 0;
  std::chrono::milliseconds longest_delay = 1ms;
  Clock::duration verb_time{};
  uint8_t rails = 1;
  std::array<bool, ib::kMaxRails> is_up{true, true, true, true};
  size_t sent = 0;
  std::deque<ModelEndpoint> endpoints;
  std::multimap<Clock::time_point, Datagram> in_flight;
};

class ModelConnection final : public ib::CmStateMachine {
 public:
  ModelConnection(ModelEndpoint& own, ModelEndpoint& peer);

  // Does what the polling thread does with a QP that it has been asked to drain, or finds broken.
  void destroy_qp(bool reconnects, bool failure);
  bool is_joined_to(const ModelConnection& other) const {
    return state() == State::established && other.state() == State::established &&
           peer_generation() == other.generation() && other.peer_generation() == generation() &&
           path() == ib::Path{other.path().peer, other.path().own};
  }

  std::map<Event, int> events;
  // For each of our generations that was connected, the peer's.
  std::map<uint32_t, uint32_t> connected;

 private:
  bool create_qp() override;
  bool connect_qp(const ib::CmMessage& message) override;
  bool send(ib::CmType type, ib::Path path) override;
  void send_probes() override;
  void report(Event event, const ib::CmMessage* message) override;

  ModelEndpoint& own_;
  ModelEndpoint& peer_;
  bool has_qp_ = false;
  bool has_ah_ = false;  // Making the address handle is the verb that a datagram costs.
};

// Its async thread is busy for as long as its verbs take, and meanwhile its UD QP fills.
class ModelEndpoint final : public ib::CmScheduler {
 public:
  explicit ModelEndpoint(ModelNetwork& net)
      : CmScheduler(kCmTimeout), network(net), number(net.endpoints.size()) {}

  Clock::time_point now() const override { return std::max(network.now, busy_until_); }
  bool has_free_qp() override { return qps < limit; }
  size_t qp_limit() const override { return limit; }
  void spend_verbs(int verbs) { busy_until_ = now() + verbs * network.verb_time; }

  ModelConnection& to(ModelEndpoint& peer) {
    return connections.try_emplace(&peer, *this, peer).first->second;
  }

  void arrive(const ModelNetwork::Datagram& datagram) {
    constexpr size_t kUdReceives = 255;
    if (inbox_.size() < kUdReceives) inbox_.push_back(datagram);
  }

  void run() {
    if (is_stopped || busy_until_ > network.now) return;
    for (const auto& [from, self, message] : std::exchange(inbox_, {})) {
      const ib::CmHeader& header = message.header;
      if (header.type == ib::CmType::probe) {
        spend_verbs(1);
        const ib::CmHeader alive{.type = ib::CmType::alive,
                                 .from_rail = header.to_rail,
                                 .to_rail = header.from_rail,
                                 .to = {},
                                 .from = {}};
        network.send({this, from, {alive, {}, {}}}, now());
      } else {
        to(*from).on_message(message);
        start_queued();
      }
    }
    if (has_work()) on_timer();
  }

  ModelNetwork& network;
  const size_t number;
  bool is_stopped = false;
  size_t limit = SIZE_MAX;
  size_t qps = 0;
  size_t most_qps = 0;
  std::map<ModelEndpoint*, ModelConnection> connections;

 private:
  Clock::time_point busy_until_;
  std::vector<ModelNetwork::Datagram> inbox_;
};

inline void ModelNetwork::tick() {
  now += 10ms;
  while (!in_flight.empty() && in_flight.begin()->first <= now) {
    const auto next = in_flight.extract(in_flight.begin());
    next.mapped().to->arrive(next.mapped());
  }
  for (ModelEndpoint& endpoint : endpoints) endpoint.run();
}

inline ModelConnection::ModelConnection(ModelEndpoint& own, ModelEndpoint& peer)
    : CmStateMachine(own, own.number < peer.number, own.network.random()), own_(own), peer_(peer) {}

inline void ModelConnection::destroy_qp(bool reconnects, bool failure) {
  own_.qps -= std::exchange(has_qp_, false) ? 1 : 0;
  on_drained(reconnects, failure);
}

inline bool ModelConnection::create_qp() {
  own_.spend_verbs(2);
  own_.qps += std::exchange(has_qp_, true) ? 0 : 1;
  own_.most_qps = std::max(own_.most_qps, own_.qps);
  return true;
}

inline bool ModelConnection::connect_qp(const ib::CmMessage& message) {
  own_.spend_verbs(2);
  cr_assert(connected.empty() || connected.rbegin()->second < message.info.generation,
            "a QP of the peer's is connected to twice");
  cr_assert(connected.emplace(generation(), message.info.generation).second);
  return true;
}

inline bool ModelConnection::send(ib::CmType type, ib::Path path) {
  if (!std::exchange(has_ah_, true)) own_.spend_verbs(1);
  ib::CmMessage message{
      {.type = type, .from_rail = path.own, .to_rail = path.peer, .to = {}, .from = {}}, {}, {}};
  message.info.generation = generation();
  message.info.peer_generation = peer_generation();
  own_.network.send({&own_, &peer_, message}, own_.now());
  return true;
}

inline void ModelConnection::send_probes() {
  if (own_.network.rails == 1) return;
  for (uint8_t rail = 0; rail < own_.network.rails; ++rail) send(ib::CmType::probe, {rail, rail});
}

inline void ModelConnection::report(Event event, const ib::CmMessage* /*message*/) {
  ++events[event];
  if (event != Event::established) return;
  has_ah_ = false;
  const auto& others = peer_.to(own_).connected;
  const auto other = others.find(peer_generation());
  if (other == others.end() || other->second != generation()) {
    cr_assert_fail("established with a QP that is not connected to ours");
  }
}

}  // namespace xe::test
