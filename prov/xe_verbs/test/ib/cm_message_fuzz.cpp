// The libFuzzer target for the parser of CM messages.
#include <cstdlib>
#include <vector>

#include "sample_cm_message.hpp"

namespace {

void examine(xe::Bytes bytes) {
  using namespace xe::ib;
  const auto message = parse_cm_message(bytes);
  if (!message || check_recipient(message->header, message->header.to) != RejectReason::none) {
    return;
  }
  if (message->header.type == CmType::rej) {
    if (explain_reject(message->header).cause.empty()) std::abort();
    return;
  }
  if (!has_body(message->header.type)) return;
  // The connection manager relies on these properties of a parsed message.
  const RailList& list = message->info.rails;
  if (message->header.from_rail >= list.count || list.count > list.rails.size() ||
      list.rails[list.count - 1].ud_qp_num > kMax24Bit || message->info.qp.qp_num > kMax24Bit ||
      identity(message->sender) != message->header.from || !parse_cm_message(message->bytes())) {
    std::abort();
  }
}

}  // namespace

// Parses the input as it is, and then uses it as a list of edits to a valid message, which gets
// past the early checks.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  examine(xe::bytes_at(data, size));
  const xe::ib::CmMessage valid = sample_cm_message();
  std::vector<std::byte> changed(valid.bytes().begin(), valid.bytes().end());
  for (size_t i = 0; i + 1 < size; i += 2) {
    changed[data[i] % changed.size()] = std::byte{data[i + 1]};
  }
  examine(changed);
  return 0;
}
