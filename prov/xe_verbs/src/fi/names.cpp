// Converts between wire addresses and the application's address format.
#include "fi/names.hpp"

#include <netinet/in.h>

#include <algorithm>

#include "rdm/named_service.hpp"

namespace xe::fi {

size_t NameFormat::size() const { return is_socket_ ? sizeof(sockaddr_in) : sizeof(wire::Address); }

Result<wire::Address> NameFormat::parse(Bytes name) const {
  if (!is_socket_) return wire::parse_address(name);
  const auto socket = take<sockaddr_in>(name);
  if (!socket || socket->sin_family != AF_INET)
    return fail(FI_EINVAL, "not an IPv4 socket address");
  return rdm::service_at(*socket);
}

void NameFormat::write(const wire::Address& address, void* buffer, size_t* size) const {
  const sockaddr_in socket = rdm::ipv4_socket_of(address);
  const Bytes name = is_socket_ ? bytes_of(socket) : bytes_of(address);
  copy_bytes(buffer, name.data(), std::min(std::exchange(*size, name.size()), name.size()));
}

}  // namespace xe::fi
