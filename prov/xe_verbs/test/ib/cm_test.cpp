// Tests the connection manager's state machine over a network that loses, duplicates and reorders
// datagrams, and the parser of its messages.
#include "transport/ib/cm_state_machine.hpp"

#include <criterion/criterion.h>

#include <random>
#include <vector>

#include "sample_cm_message.hpp"

using namespace std::chrono_literals;
using namespace xe;
using namespace xe::ib;
using State = CmStateMachine::State;

namespace {

constexpr auto kTimeout = 20s;
constexpr auto kTick = 10ms;

// Models two sides and the network between them. As in the connection manager, a side's state
// machine exists once it connects or receives a REQ.
class Model {
 public:
  struct Side {
    std::optional<CmStateMachine> state_machine;
    Clock::time_point started;
    int connects = 0;
    int establishments = 0;
    int disconnects = 0;
    int sent = 0;
  };

  Model(unsigned seed, unsigned loss_percent) : random_(seed), loss_percent_(loss_percent) {}

  void initiate(size_t side) {
    if (sides[side].state_machine) return;
    start(side);
    apply(side, sides[side].state_machine->on_timer(now));
  }

  void tick() {
    now += kTick;
    for (const Datagram& datagram : std::exchange(in_flight_, {})) {
      const bool delayed = chance(40);
      if (delayed || chance(15)) in_flight_.push_back(datagram);
      if (!delayed) arrive(datagram);
    }
    for (size_t side = 0; side < 2; ++side) {
      if (!sides[side].state_machine) continue;
      apply(side, sides[side].state_machine->on_timer(now));
      cr_assert(!sides[side].state_machine->in_progress() || now < sides[side].started + kTimeout);
      if (is(side, State::established) && chance(packet_percent)) {
        apply(1 - side, sides[1 - side].state_machine->on_packet());
      }
    }
  }

  bool is(size_t side, State state) const {
    return sides[side].state_machine && sides[side].state_machine->state() == state;
  }
  bool network_is_empty() const { return in_flight_.empty(); }
  bool chance(unsigned percent) { return random_() % 100 < percent; }

  std::array<Side, 2> sides;
  Clock::time_point now;
  unsigned packet_percent = 0;

 private:
  struct Datagram {
    size_t to;
    CmType type;
  };

  void start(size_t side) {
    sides[side].state_machine.emplace(now, kTimeout, random_());
    sides[side].started = now;
  }

  void arrive(const Datagram& datagram) {
    Side& side = sides[datagram.to];
    if (!side.state_machine) {
      cr_assert(datagram.type == CmType::req);
      start(datagram.to);
    }
    const auto step = side.state_machine->on_message(datagram.type, now);
    cr_assert(datagram.type != CmType::rej || !step.send, "a REJ was answered");
    apply(datagram.to, step);
  }

  void apply(size_t index, const CmStateMachine::Step& step) {
    Side& side = sides[index];
    cr_assert(side.disconnects == 0 || !(step.connect || step.established || step.disconnected));
    side.connects += step.connect ? 1 : 0;
    side.establishments += step.established ? 1 : 0;
    side.disconnects += step.disconnected ? 1 : 0;
    cr_assert(side.connects <= 1 && side.establishments <= 1);
    if (step.established) {
      cr_assert(side.connects == 1 && sides[1 - index].connects == 1, "opened too soon");
    }
    if (!step.send) return;
    cr_assert(*step.send < CmType::rep || side.connects == 1, "a REP promises a connected QP");
    ++side.sent;
    if (!chance(loss_percent_)) in_flight_.push_back({1 - index, *step.send});
  }

  std::mt19937 random_;
  unsigned loss_percent_;
  std::vector<Datagram> in_flight_;
};

void run(Model& model, Clock::duration time) {
  for (const auto end = model.now + time; model.now < end;) model.tick();
}

}  // namespace

Test(cm_state_machine, both_sides_establish_once_whoever_initiates) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    Model model(seed, 30);
    model.packet_percent = seed % 2 * 5;
    model.initiate(0);
    while (!model.is(0, State::established) || !model.is(1, State::established) ||
           !model.network_is_empty()) {
      if (model.chance(seed % 3 * 50)) model.initiate(1);
      model.tick();
      cr_assert(model.now < Clock::time_point(kTimeout), "seed %u did not settle", seed);
    }
    const int sent = model.sides[0].sent + model.sides[1].sent;
    run(model, 2s);
    cr_assert_eq(model.sides[0].sent + model.sides[1].sent, sent, "seed %u keeps talking", seed);
  }
}

Test(cm_state_machine, a_dreadful_network_gives_an_answer_by_the_timeout) {
  int disconnects = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    Model model(seed, 90);
    model.initiate(0);
    if (seed % 2 == 0) model.initiate(1);
    run(model, 2 * kTimeout + 1s);
    for (const auto& side : model.sides) {
      cr_assert(!side.state_machine || side.establishments + side.disconnects > 0);
      disconnects += side.disconnects;
    }
  }
  cr_assert_gt(disconnects, 0);
}

Test(cm_state_machine, requests_back_off_and_end_at_the_timeout) {
  Model model(1, 100);
  model.initiate(0);
  run(model, 100ms);
  cr_assert_geq(model.sides[0].sent, 2);
  run(model, kTimeout - 100ms - kTick);
  cr_assert(model.is(0, State::req_sent));
  cr_assert(model.sides[0].sent >= 20 && model.sides[0].sent <= 45);
  model.tick();
  cr_assert_eq(model.sides[0].disconnects, 1);
}

Test(cm_state_machine, a_side_that_has_given_up_ends_the_other) {
  Model model(1, 0);
  model.initiate(1);
  model.sides[1].state_machine->disconnect();
  run(model, 1s);
  cr_assert(model.is(0, State::disconnected));
  cr_assert_eq(model.sides[0].establishments, 0);
}

Test(cm_message, every_field_is_checked) {
  const CmMessage good = sample_cm_message();
  cr_assert(parse_cm_message(good.bytes()).has_value());
  for (size_t size = 0; size < sizeof good; ++size) {
    cr_assert(!parse_cm_message(good.bytes().first(size)));
  }
  const std::vector<void (*)(CmMessage&)> damages{
      [](CmMessage& g) { g.header.magic = 'Y'; },
      [](CmMessage& g) { g.header.type = CmType{5}; },
      [](CmMessage& g) { g.header.from.token = 9; },
      [](CmMessage& g) { g.sender.version = 9; },
      [](CmMessage& g) { g.sender.kind = wire::AddressKind::service; },
      [](CmMessage& g) { g.sender.queue_pair = 0; },
      [](CmMessage& g) { g.info.rail_count = 0; },
      [](CmMessage& g) { g.info.rail_count = 2; },
      [](CmMessage& g) { g.info.rail_count = kMaxRails + 1; },
      [](CmMessage& g) { g.info.first_psn = kMax24Bit + 1; },
      [](CmMessage& g) { g.info.rails[0].qp_num = kMax24Bit + 1; },
      [](CmMessage& g) { g.info.rails[0].mtu = 6; },
      [](CmMessage& g) { g.info.rails[0].max_rd_atomic = 0; },
  };
  for (size_t i = 0; i < damages.size(); ++i) {
    CmMessage bad = good;
    damages[i](bad);
    cr_assert(!parse_cm_message(bad.bytes()), "damage %zu passed", i);
  }
}

Test(cm_message, only_the_endpoint_and_its_token_are_let_in) {
  CmHeader header = sample_cm_message().header;
  const Identity self = header.to;
  cr_assert(check_recipient(header, self) == RejectReason::none);
  cr_assert(check_recipient(header, {self.endpoint, self.token + 1}) ==
            RejectReason::unknown_endpoint);
  cr_assert(check_recipient(header, {self.endpoint + 1, self.token}) ==
            RejectReason::unknown_endpoint);
  header.version = 7;
  cr_assert(check_recipient(parse_cm_message(bytes_of(header))->header, self) ==
            RejectReason::version);
  header.type = CmType::rej;
  cr_assert(check_recipient(header, self) == RejectReason::none);
  cr_assert(explain_reject(header).cause.find("wire version 7") != std::string::npos);
}
