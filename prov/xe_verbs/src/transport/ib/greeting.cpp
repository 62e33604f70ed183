#include "transport/ib/greeting.hpp"

#include <infiniband/verbs.h>

#include <algorithm>

namespace xe::ib {
namespace {

bool is_queue_pair(uint32_t number) { return number > 1 && number <= kMax24Bit; }

bool is_sound(const RailOffer& rail) {
  return is_queue_pair(rail.queue_pair) && rail.mtu >= IBV_MTU_256 && rail.mtu <= IBV_MTU_4096 &&
         rail.reads > 0;
}

bool is_sound(const Offer& offer) {
  return offer.first_sequence <= kMax24Bit && offer.rail_count > 0 &&
         offer.rail_count <= kMaxRails &&
         std::all_of(offer.rails.begin(), offer.rails.begin() + offer.rail_count,
                     [](const RailOffer& rail) { return is_sound(rail); });
}

}  // namespace

std::optional<Greeting> parse_greeting(Bytes bytes) {
  Bytes front = bytes;
  const auto envelope = take<Envelope>(front);
  if (!envelope || envelope->magic != wire::kMagic) return std::nullopt;
  if (envelope->stage == Stage::refusal || envelope->version != wire::kVersion) {
    return Greeting{*envelope, {}, {}};
  }
  const auto greeting = take<Greeting>(bytes);
  if (!greeting || !bytes.empty() || envelope->stage > Stage::ready) return std::nullopt;
  const wire::Address& sender = greeting->sender;
  if (!wire::parse_address(bytes_of(sender)) || sender.kind != wire::AddressKind::endpoint ||
      identity(sender) != envelope->from || !is_queue_pair(sender.queue_pair) ||
      !is_sound(greeting->offer)) {
    return std::nullopt;
  }
  return greeting;
}

Refusal screen(const Envelope& envelope, const Identity& self) {
  if (envelope.stage != Stage::refusal && envelope.version != wire::kVersion) {
    return Refusal::version;
  }
  return envelope.to == self ? Refusal::none : Refusal::stranger;
}

Greeting make_refusal(const Identity& to, const Identity& from, Refusal why) {
  return {{.refusal = why, .to = to, .from = from}, {}, {}};
}

Error explain_refusal(const Envelope& refusal) {
  if (refusal.version != wire::kVersion) {
    return {FI_ECONNREFUSED,
            fmt::format("the peer speaks wire version {}, this xe_verbs speaks version {}",
                        refusal.version, wire::kVersion)};
  }
  switch (refusal.refusal) {
    case Refusal::stranger:
      return {FI_ECONNREFUSED,
              "no endpoint has that address: the peer has restarted, or the address is damaged"};
    case Refusal::no_resources:
      return {FI_ECONNREFUSED,
              "the peer could not set up a queue pair: see its output, and its ulimit -l"};
    case Refusal::gave_up:
      return {FI_ECONNRESET, "the peer has given this connection up"};
    case Refusal::closed:
      return {FI_ESHUTDOWN, "the peer has closed its endpoint"};
    default:
      return {FI_ECONNREFUSED, "the peer refused the connection"};
  }
}

}  // namespace xe::ib
