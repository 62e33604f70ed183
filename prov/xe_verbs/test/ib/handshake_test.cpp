// The handshake against a network that loses, repeats and reorders, and its parser.
#include "transport/ib/handshake.hpp"

#include <criterion/criterion.h>

#include <random>
#include <vector>

#include "sample_greeting.hpp"

using namespace std::chrono_literals;
using namespace xe;
using namespace xe::ib;
using State = Handshake::State;

namespace {

constexpr auto kTimeout = 20s;
constexpr auto kTick = 10ms;

// Two sides, each of which exists once it calls or is called, as in the connector.
class Model {
 public:
  struct Side {
    std::optional<Handshake> handshake;
    Clock::time_point started;
    int joins = 0;
    int openings = 0;
    int endings = 0;
    int sent = 0;
  };

  Model(unsigned seed, unsigned loss_percent) : random_(seed), loss_percent_(loss_percent) {}

  void call(size_t side) {
    if (sides[side].handshake) return;
    start(side);
    follow(side, sides[side].handshake->on_time(now));
  }

  void tick() {
    now += kTick;
    for (const Datagram& datagram : std::exchange(flying_, {})) {
      const bool delayed = chance(40);
      if (delayed || chance(15)) flying_.push_back(datagram);
      if (!delayed) arrive(datagram);
    }
    for (size_t side = 0; side < 2; ++side) {
      if (!sides[side].handshake) continue;
      follow(side, sides[side].handshake->on_time(now));
      cr_assert(!sides[side].handshake->under_way() || now < sides[side].started + kTimeout);
      if (is(side, State::open) && chance(packet_percent)) {
        follow(1 - side, sides[1 - side].handshake->on_packet());
      }
    }
  }

  bool is(size_t side, State state) const {
    return sides[side].handshake && sides[side].handshake->state() == state;
  }
  bool quiet() const { return flying_.empty(); }
  bool chance(unsigned percent) { return random_() % 100 < percent; }

  std::array<Side, 2> sides;
  Clock::time_point now;
  unsigned packet_percent = 0;

 private:
  struct Datagram {
    size_t to;
    Stage stage;
  };

  void start(size_t side) {
    sides[side].handshake.emplace(now, kTimeout, random_());
    sides[side].started = now;
  }

  void arrive(const Datagram& datagram) {
    Side& side = sides[datagram.to];
    if (!side.handshake) {
      cr_assert(datagram.stage == Stage::request);
      start(datagram.to);
    }
    const auto step = side.handshake->on_greeting(datagram.stage, now);
    cr_assert(datagram.stage != Stage::refusal || !step.send, "a refusal was answered");
    follow(datagram.to, step);
  }

  void follow(size_t index, const Handshake::Step& step) {
    Side& side = sides[index];
    cr_assert(side.endings == 0 || !(step.join || step.opened || step.ended));
    side.joins += step.join ? 1 : 0;
    side.openings += step.opened ? 1 : 0;
    side.endings += step.ended ? 1 : 0;
    cr_assert(side.joins <= 1 && side.openings <= 1);
    if (step.opened) cr_assert(side.joins == 1 && sides[1 - index].joins == 1, "opened too soon");
    if (!step.send) return;
    cr_assert(*step.send < Stage::reply || side.joins == 1, "a reply promises a joined queue pair");
    ++side.sent;
    if (!chance(loss_percent_)) flying_.push_back({1 - index, *step.send});
  }

  std::mt19937 random_;
  unsigned loss_percent_;
  std::vector<Datagram> flying_;
};

void run(Model& model, Clock::duration time) {
  for (const auto end = model.now + time; model.now < end;) model.tick();
}

}  // namespace

Test(handshake, both_sides_open_once_whoever_calls) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    Model model(seed, 30);
    model.packet_percent = seed % 2 * 5;
    model.call(0);
    while (!model.is(0, State::open) || !model.is(1, State::open) || !model.quiet()) {
      if (model.chance(seed % 3 * 50)) model.call(1);
      model.tick();
      cr_assert(model.now < Clock::time_point(kTimeout), "seed %u did not settle", seed);
    }
    const int sent = model.sides[0].sent + model.sides[1].sent;
    run(model, 2s);
    cr_assert_eq(model.sides[0].sent + model.sides[1].sent, sent, "seed %u keeps talking", seed);
  }
}

Test(handshake, a_dreadful_network_gives_an_answer_by_the_timeout) {
  int endings = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    Model model(seed, 90);
    model.call(0);
    if (seed % 2 == 0) model.call(1);
    run(model, 2 * kTimeout + 1s);
    for (const auto& side : model.sides) {
      cr_assert(!side.handshake || side.openings + side.endings > 0);
      endings += side.endings;
    }
  }
  cr_assert_gt(endings, 0);
}

Test(handshake, requests_back_off_and_end_at_the_timeout) {
  Model model(1, 100);
  model.call(0);
  run(model, 100ms);
  cr_assert_geq(model.sides[0].sent, 2);
  run(model, kTimeout - 100ms - kTick);
  cr_assert(model.is(0, State::calling));
  cr_assert(model.sides[0].sent >= 20 && model.sides[0].sent <= 45);
  model.tick();
  cr_assert_eq(model.sides[0].endings, 1);
}

Test(handshake, a_side_that_has_given_up_ends_the_other) {
  Model model(1, 0);
  model.call(1);
  model.sides[1].handshake->end();
  run(model, 1s);
  cr_assert(model.is(0, State::ended));
  cr_assert_eq(model.sides[0].openings, 0);
}

Test(greeting, every_field_is_checked) {
  const Greeting good = sample_greeting();
  cr_assert(parse_greeting(good.bytes()).has_value());
  for (size_t size = 0; size < sizeof good; ++size) {
    cr_assert(!parse_greeting(good.bytes().first(size)));
  }
  const std::vector<void (*)(Greeting&)> damages{
      [](Greeting& g) { g.envelope.magic = 'Y'; },
      [](Greeting& g) { g.envelope.stage = Stage{4}; },
      [](Greeting& g) { g.envelope.from.token = 9; },
      [](Greeting& g) { g.sender.version = 9; },
      [](Greeting& g) { g.sender.kind = wire::AddressKind::service; },
      [](Greeting& g) { g.sender.queue_pair = 0; },
      [](Greeting& g) { g.offer.rail_count = 0; },
      [](Greeting& g) { g.offer.rail_count = 2; },
      [](Greeting& g) { g.offer.rail_count = kMaxRails + 1; },
      [](Greeting& g) { g.offer.first_sequence = kMax24Bit + 1; },
      [](Greeting& g) { g.offer.rails[0].queue_pair = kMax24Bit + 1; },
      [](Greeting& g) { g.offer.rails[0].mtu = 6; },
      [](Greeting& g) { g.offer.rails[0].reads = 0; },
  };
  for (size_t i = 0; i < damages.size(); ++i) {
    Greeting bad = good;
    damages[i](bad);
    cr_assert(!parse_greeting(bad.bytes()), "damage %zu passed", i);
  }
}

Test(greeting, only_the_endpoint_and_its_token_are_let_in) {
  Envelope envelope = sample_greeting().envelope;
  const Identity self = envelope.to;
  cr_assert(screen(envelope, self) == Refusal::none);
  cr_assert(screen(envelope, {self.endpoint, self.token + 1}) == Refusal::stranger);
  cr_assert(screen(envelope, {self.endpoint + 1, self.token}) == Refusal::stranger);
  envelope.version = 7;
  cr_assert(screen(parse_greeting(bytes_of(envelope))->envelope, self) == Refusal::version);
  envelope.stage = Stage::refusal;
  cr_assert(screen(envelope, self) == Refusal::none);
  cr_assert(explain_refusal(envelope).cause.find("wire version 7") != std::string::npos);
}
