// Parses endpoint addresses, and formats them for messages.
#include "wire/address.hpp"

#include <arpa/inet.h>

namespace xe::wire {
namespace {

std::string describe_ip(const std::array<uint8_t, 16>& ip) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(AF_INET6, ip.data(), text.data(), text.size());
  return text.data();
}

}  // namespace

Result<Address> parse_address(Bytes bytes) {
  if (bytes.size() < 2 || bytes[0] != std::byte{kMagic}) {
    return fail(FI_EINVAL, "not an xe_verbs address");
  }
  if (bytes[1] != std::byte{kVersion}) {
    return fail(FI_EINVAL, "the peer speaks wire version {}, this xe_verbs speaks version {}",
                std::to_integer<int>(bytes[1]), kVersion);
  }
  const auto address = take<Address>(bytes);
  if (!address) return fail(FI_EINVAL, "an xe_verbs address has {} bytes", sizeof(Address));
  const bool is_endpoint = address->kind == AddressKind::endpoint && address->endpoint != 0;
  if (!is_endpoint && address->kind != AddressKind::service) {
    return fail(FI_EINVAL, "the xe_verbs address is damaged");
  }
  return *address;
}

std::string describe(const Address& address) {
  if (address.kind == AddressKind::service) {
    return fmt::format("xe_verbs://[{}]:{}", describe_ip(address.gid),
                       uint16_t(address.service_port));
  }
  std::string text = fmt::format("xe_verbs://{:08x}/pid{}/{:08x}", uint32_t(address.node >> 16),
                                 address.process, address.endpoint >> 32);
  if (address.has_nic()) text += fmt::format("@{}", describe_ip(address.gid));
  return text;
}

}  // namespace xe::wire
