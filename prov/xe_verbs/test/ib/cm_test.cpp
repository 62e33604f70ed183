// Tests the connection manager's protocol and its pacing, on the model.
#include "cm_model.hpp"

using namespace xe;
using namespace xe::test;
using State = ib::CmStateMachine::State;
using Event = ib::CmStateMachine::Event;

namespace {

struct Pair : ModelNetwork {
  Pair(unsigned seed, unsigned loss) : ModelNetwork(seed) {
    loss_percent = loss;
    repeat_percent = 15;
    longest_delay = 60ms;
  }

  void serve_drains() {
    for (ModelConnection* side : {&forth, &back}) {
      if (side->state() == State::draining && chance(30)) side->destroy_qp(false, false);
    }
  }

  // Both sides want a connection, and notice if their QP leads nowhere, as a failed send would
  // show.
  bool settle(Clock::duration time) {
    for (const auto end = now + time; now < end && !forth.is_joined_to(back); tick()) {
      serve_drains();
      for (ModelConnection* side : {&forth, &back}) {
        side->request();
        const ModelConnection& other = side == &forth ? back : forth;
        const bool leads_nowhere =
            side->peer_generation() != other.generation() || other.state() < State::rep_sent;
        if (side->state() == State::established && leads_nowhere && chance(1)) {
          side->destroy_qp(true, true);
        }
      }
    }
    return forth.is_joined_to(back);
  }

  ModelEndpoint& a = endpoints.emplace_back(*this);
  ModelEndpoint& b = endpoints.emplace_back(*this);
  ModelConnection& forth = a.to(b);
  ModelConnection& back = b.to(a);
};

// One endpoint meets all its peers at once, and each of them turns to it at the same moment. Their
// own load shows as delay and loss. Connections are closed, oldest first, when QPs are short.
void first_all_to_all(size_t peers, size_t qp_limit) {
  ModelNetwork network(1);
  network.verb_time = 1ms;
  network.loss_percent = 10;
  network.longest_delay = 200ms;
  ModelEndpoint& hub = network.endpoints.emplace_back(network);
  hub.limit = qp_limit;
  for (size_t i = 0; i < peers; ++i) {
    ModelEndpoint& peer = network.endpoints.emplace_back(network);
    hub.to(peer).request();
    peer.to(hub).request();
  }
  size_t served = 0;
  while (served < peers) {
    network.run(500ms);
    served = 0;
    for (auto& [peer, connection] : hub.connections) {
      ModelConnection& reverse = peer->to(hub);
      if (connection.state() == State::disconnected || reverse.state() == State::disconnected) {
        cr_assert_fail("a handshake timed out");
      }
      served += connection.events[Event::established] > 0 ? 1 : 0;
      const bool is_surplus = hub.qps > qp_limit / 4 * 3 && connection.is_joined_to(reverse);
      if (is_surplus || connection.state() == State::draining) connection.destroy_qp(false, false);
      if (reverse.state() == State::draining) reverse.destroy_qp(false, false);
    }
    cr_assert(network.now < Clock::time_point(30min), "only %zu were served", served);
  }
  cr_assert_leq(hub.most_qps, qp_limit);
}

}  // namespace

Test(cm_state_machine, both_sides_establish_once_whoever_initiates) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    Pair pair(seed, 30);
    pair.forth.request();
    while (!pair.forth.is_joined_to(pair.back) || !pair.in_flight.empty()) {
      if (pair.chance(seed % 3 * 50)) pair.back.request();
      pair.tick();
      cr_assert(pair.now < Clock::time_point(30s), "seed %u did not settle", seed);
    }
    const size_t sent = pair.sent;
    pair.run(2s);
    cr_assert_eq(pair.sent, sent, "seed %u keeps talking", seed);
    cr_assert(pair.forth.generation() == 1 && pair.back.generation() == 1);
  }
}

// The model checks all along that no QP is connected twice, or established with a stranger.
Test(cm_state_machine, survives_breaks_closes_and_failing_rails_at_any_moment) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    Pair pair(seed, seed % 4 * 10);
    pair.rails = 2;
    pair.longest_delay = seed % 2 == 0 ? 60ms : 900ms;
    for (int step = 0; step < 1500; ++step, pair.tick()) {
      ModelConnection& side = pair.chance(50) ? pair.forth : pair.back;
      const bool has_qp = side.state() == State::established || side.state() == State::rep_sent;
      if (has_qp && pair.chance(4)) side.destroy_qp(pair.chance(50), pair.chance(50));
      if (pair.chance(3)) side.request();
      if (pair.chance(1)) side.check_peer();
      if (step % 200 == 0) pair.is_up = {pair.chance(60), pair.chance(60)};
      pair.serve_drains();
    }
    pair.is_up = {seed % 3 != 0, seed % 3 != 1};
    cr_assert(pair.settle(90s), "seed %u did not settle", seed);
  }
}

Test(cm_state_machine, first_contact_finds_the_rail_that_works) {
  Pair pair(1, 0);
  pair.rails = 2;
  pair.is_up[0] = false;
  pair.forth.request();
  pair.run(3s);
  cr_assert(pair.forth.is_joined_to(pair.back) && pair.forth.path().own == 1);
}

Test(cm_state_machine, an_idle_connection_closes_on_both_sides_and_reopens) {
  Pair pair(1, 20);
  cr_assert(pair.settle(10s));
  pair.forth.destroy_qp(false, false);
  for (int i = 0; i < 1000; ++i, pair.tick()) pair.serve_drains();
  cr_assert(pair.forth.state() == State::idle && pair.back.state() == State::idle);
  cr_assert(pair.a.qps == 0 && pair.b.qps == 0 && pair.forth.events[Event::peer_closed] > 0);
  cr_assert(pair.settle(10s));
}

Test(cm_state_machine, a_peer_that_must_wait_for_room_is_known_to_have_closed) {
  Pair pair(1, 0);
  cr_assert(pair.settle(10s));
  pair.forth.destroy_qp(false, false);
  pair.a.limit = 0;
  pair.forth.events.clear();
  pair.back.destroy_qp(true, false);
  pair.run(1s);
  cr_assert(pair.back.state() == State::req_sent && pair.forth.events[Event::peer_closed] > 0);
}

Test(cm_state_machine, requests_back_off_and_end_at_the_timeout) {
  Pair pair(1, 100);
  pair.forth.request();
  pair.run(100ms);
  cr_assert_geq(pair.sent, 2);
  pair.run(kCmTimeout - 100ms);
  cr_assert(pair.forth.state() == State::req_sent && pair.sent >= 120 && pair.sent <= 250);
  pair.run(20ms);
  cr_assert_eq(pair.forth.events[Event::timed_out], 1);
}

Test(cm_state_machine, a_peer_that_computes_instead_of_draining_is_not_given_up) {
  Pair pair(1, 10);
  cr_assert(pair.settle(10s));
  pair.forth.destroy_qp(true, true);
  pair.run(3 * kCmTimeout);
  cr_assert(pair.forth.state() == State::req_sent && pair.back.state() == State::draining);
  cr_assert(pair.settle(10s));
}

Test(cm_state_machine, a_check_finds_a_dead_peer_without_a_qp) {
  Pair pair(1, 0);
  cr_assert(pair.settle(10s));
  pair.b.is_stopped = true;
  pair.forth.destroy_qp(false, false);
  pair.run(kCmTimeout + 1s);
  cr_assert(pair.forth.events[Event::silent] == 1 && pair.a.qps == 0);
}

Test(cm_state_machine, a_side_that_has_given_up_ends_the_other) {
  Pair pair(1, 0);
  pair.back.disconnect();
  pair.forth.request();
  pair.run(1s);
  cr_assert(pair.forth.state() == State::disconnected && pair.forth.events[Event::rejected] == 1);
}

Test(cm_scheduler, stopped_peers_do_not_hold_up_the_others) {
  ModelNetwork network(1);
  ModelEndpoint& hub = network.endpoints.emplace_back(network);
  for (size_t i = 0; i <= ib::CmScheduler::kMaxHandshakes; ++i) {
    ModelEndpoint& peer = network.endpoints.emplace_back(network);
    peer.is_stopped = i < ib::CmScheduler::kMaxHandshakes;
    hub.to(peer).request();
  }
  network.run(1s);
  cr_assert(hub.to(network.endpoints.back()).state() == State::queued);
  network.run(2s);
  cr_assert(hub.to(network.endpoints.back()).state() == State::established);
}

Test(cm_scheduler, ten_thousand_peers_connect_with_no_timeout) {
  first_all_to_all(10000, SIZE_MAX);
}

Test(cm_scheduler, and_so_they_do_through_585_qps) { first_all_to_all(10000, 585); }
