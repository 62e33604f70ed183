// libFuzzer's way into the handshake's parser.
#include <cstdlib>
#include <vector>

#include "sample_greeting.hpp"

namespace {

void examine(xe::Bytes bytes) {
  using namespace xe::ib;
  const auto greeting = parse_greeting(bytes);
  if (!greeting || screen(greeting->envelope, greeting->envelope.to) != Refusal::none) return;
  if (greeting->envelope.stage == Stage::refusal) {
    if (explain_refusal(greeting->envelope).cause.empty()) std::abort();
    return;
  }
  // What the connector goes on to rely on.
  const Offer& offer = greeting->offer;
  if (offer.rail_count == 0 || offer.rail_count > offer.rails.size() ||
      offer.rails[offer.rail_count - 1].queue_pair > kMax24Bit ||
      identity(greeting->sender) != greeting->envelope.from || !parse_greeting(greeting->bytes())) {
    std::abort();
  }
}

}  // namespace

// The input is tried as it is, and as changes to a sound greeting, which gets past the early
// checks.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  examine(xe::bytes_at(data, size));
  const xe::ib::Greeting sound = sample_greeting();
  std::vector<std::byte> changed(sound.bytes().begin(), sound.bytes().end());
  for (size_t i = 0; i + 1 < size; i += 2)
    changed[data[i] % changed.size()] = std::byte{data[i + 1]};
  examine(changed);
  return 0;
}
