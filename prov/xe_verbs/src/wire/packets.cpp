// Validates packets from peers, and decodes the errors and text in them.
#include "wire/packets.hpp"

#include <cctype>

#include "util/checksum.hpp"

namespace xe::wire {
namespace {

bool is_valid_range(const RemoteBuffer& buffer) {
  return buffer.address + buffer.size >= buffer.address;
}

bool is_valid_body(const Header& header, Bytes rest) {
  if (!(header.flags & kRts)) return true;
  const auto rts = take<Rts>(rest);
  return rts && rest.empty() && is_valid_range(rts->buffer) &&
         (rts->buffer.size == 0 || rts->buffer.size == rts->size);
}

bool is_well_formed(const Header& header, Bytes rest) {
  if (header.frag_mode > static_cast<uint16_t>(FragMode::stream)) return false;
  switch (header.type) {
    case Type::message:
    case Type::reply:
      return is_valid_body(header, rest);
    case Type::write: {
      const auto target = take<Target>(rest);
      return target && is_valid_body(header, rest) && message_size(header, rest) == target->size;
    }
    case Type::read:
    case Type::write_notice:
    case Type::read_notice:
      return rest.size() == sizeof(Target);
    case Type::atomic: {
      const auto target = take<Target>(rest);
      return target && target->size <= kEagerLimit && take<AtomicCall>(rest);
    }
    case Type::credit:
    case Type::revoke:
      return rest.empty();
    case Type::grant: {
      const auto grant = take<Grant>(rest);
      return grant && grant->scope <= Grant::every_region && is_valid_range(grant->buffer) &&
             grant->answer_size <= rest.size() && rest.size() - grant->answer_size <= kMaxCause;
    }
    case Type::frag: {
      if (header.data == 0 || header.tag + header.data < header.tag) return false;
      const auto buffer = take<RemoteBuffer>(rest);
      return rest.empty() && (!buffer || (is_valid_range(*buffer) && buffer->size == header.data));
    }
    case Type::frag_data:
      return !rest.empty();
    case Type::grant_request:
    case Type::cts:
    case Type::frag_ack:
    case Type::abort:
    case Type::fin:
      return rest.size() <= kMaxCause;
  }
  return false;
}

}  // namespace

uint64_t packet_checksum(const Header& header, Bytes payload) {
  return checksum(bytes_of(header)) ^ checksum(payload);
}

Result<Bytes> validate(const Header& header, Bytes payload) {
  if (header.flags & kChecksummed) {
    Bytes trailer = payload.last(std::min(payload.size(), sizeof(uint64_t)));
    payload = payload.first(payload.size() - trailer.size());
    if (take<uint64_t>(trailer) != packet_checksum(header, payload)) {
      return fail(FI_ECRC, "a packet arrived with a wrong checksum");
    }
  }
  if (!is_well_formed(header, payload)) {
    return fail(EPROTO, "a malformed packet of type {} and {} bytes arrived",
                static_cast<int>(header.type), payload.size());
  }
  return payload;
}

std::string carried_text(Bytes payload) {
  std::string text;
  for (const std::byte byte : payload) {
    text += std::isprint(std::to_integer<int>(byte)) ? static_cast<char>(byte) : '?';
  }
  return text;
}

Error carried_error(const Header& header, Bytes payload) {
  constexpr uint64_t kMaxNumber = 4095;
  const bool plausible = header.data != 0 && header.data <= kMaxNumber;
  return {plausible ? static_cast<int>(header.data) : FI_EREMOTEIO, carried_text(payload)};
}

}  // namespace xe::wire
