// A libFuzzer target. It checks that a packet that passes validation has every part that its
// handler takes from it.
#include <cstdlib>

#include "wire/packets.hpp"

using namespace xe;
using wire::Type;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Bytes bytes = bytes_at(data, size);
  const auto header = take<wire::Header>(bytes);
  if (!header) return 0;
  const auto valid = wire::validate(*header, bytes);
  if (!valid) return 0;

  Bytes rest = *valid;
  const Type type = header->type;
  if (type == Type::write || type == Type::read || type == Type::atomic) {
    const auto target = take<wire::Target>(rest);
    if (!target) std::abort();
    if (type == Type::write && wire::message_size(*header, rest) != target->size) std::abort();
    if (type == Type::atomic && !take<wire::AtomicCall>(rest)) std::abort();
  }
  const bool carries = type == Type::message || type == Type::write || type == Type::reply;
  if (carries && (header->flags & wire::kRts)) {
    const auto rts = take<wire::Rts>(rest);
    if (!rts || (rts->buffer.size != 0 && rts->buffer.size < rts->size)) std::abort();
  }
  if (wire::carried_error(*header, rest).code <= 0) std::abort();
  return 0;
}
