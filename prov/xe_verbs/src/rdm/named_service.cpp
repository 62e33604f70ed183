// Resolves service names, and implements both sides of the TCP exchange of an address.
#include "rdm/named_service.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "common/values.hpp"

namespace xe::rdm {
namespace {

// A service as a socket address. A wire::Address stores an IPv4 address in its IPv6-mapped form,
// but this gives it to the kernel as IPv4, because a machine may have no IPv6.
class SocketAddress {
 public:
  explicit SocketAddress(const wire::Address& service) : ipv4_(ipv4_socket_of(service)) {
    ipv6_.sin6_family = AF_INET6;
    ipv6_.sin6_port = htons(service.service_port);
    std::memcpy(&ipv6_.sin6_addr, service.gid.data(), service.gid.size());
  }

  const sockaddr* get() const {
    return is_ipv4() ? reinterpret_cast<const sockaddr*>(&ipv4_)
                     : reinterpret_cast<const sockaddr*>(&ipv6_);
  }
  socklen_t size() const { return is_ipv4() ? sizeof ipv4_ : sizeof ipv6_; }

 private:
  bool is_ipv4() const { return IN6_IS_ADDR_V4MAPPED(&ipv6_.sin6_addr); }

  sockaddr_in ipv4_{};
  sockaddr_in6 ipv6_{};
};

}  // namespace

bool is_ipv4(const wire::Address& service) {
  return SocketAddress(service).get()->sa_family == AF_INET;
}

wire::Address service_at(const sockaddr_in& socket) {
  wire::Address service;
  service.kind = wire::AddressKind::service;
  service.gid[10] = service.gid[11] = 0xff;
  std::memcpy(&service.gid[12], &socket.sin_addr, sizeof socket.sin_addr);
  service.service_port = ntohs(socket.sin_port);
  return service;
}

sockaddr_in ipv4_socket_of(const wire::Address& service) {
  sockaddr_in socket{AF_INET, htons(service.service_port), {}, {}};
  std::memcpy(&socket.sin_addr, &service.gid[12], sizeof socket.sin_addr);
  return socket;
}

Result<wire::Address> name_service(const char* node, const char* service, bool is_source,
                                   bool numeric_only) {
  // This is checked here because getaddrinfo would silently reduce the number modulo 65,536.
  if (service != nullptr && parse_number(service).value_or(0) > UINT16_MAX) {
    return fail(FI_EINVAL, "service '{}' is not a TCP port", service);
  }
  addrinfo hints{};
  hints.ai_family = node == nullptr ? AF_INET : AF_UNSPEC;
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = (is_source ? AI_PASSIVE : 0) | (numeric_only ? AI_NUMERICHOST : 0);
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(node, service, &hints, &first)) {
    return fail(FI_EADDRNOTAVAIL, "node '{}', service '{}': {}", node ? node : "",
                service ? service : "", ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, ::freeaddrinfo);
  const addrinfo* chosen = first;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;

  if (chosen != nullptr) return service_at(*reinterpret_cast<const sockaddr_in*>(chosen->ai_addr));
  const auto* ipv6 = reinterpret_cast<const sockaddr_in6*>(first->ai_addr);
  wire::Address address;
  address.kind = wire::AddressKind::service;
  std::memcpy(address.gid.data(), &ipv6->sin6_addr, address.gid.size());
  address.service_port = ntohs(ipv6->sin6_port);
  return address;
}

Result<wire::Address> look_up_service(const wire::Address& service) {
  const SocketAddress where(service);
  const UniqueFd socket(::socket(where.get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket) return fail_call("socket");
  const timeval timeout{1, 0};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    ::setsockopt(socket.get(), SOL_SOCKET, option, &timeout, sizeof timeout);
  }
  wire::Address reply;
  ssize_t size = ::connect(socket.get(), where.get(), where.size());
  if (size == 0) size = ::recv(socket.get(), &reply, sizeof reply, MSG_WAITALL);
  if (size < 0) return fail(FI_EAGAIN, "{}", std::generic_category().message(errno));
  auto address = wire::parse_address(bytes_of(reply).first(size));
  if (address && address->kind != wire::AddressKind::endpoint) {
    return fail(FI_EINVAL, "the service did not name an endpoint");
  }
  return address;
}

Result<std::unique_ptr<ServiceListener>> ServiceListener::open(const wire::Address& service,
                                                               const wire::Address& self) {
  auto listener = std::make_unique<ServiceListener>();
  listener->service_ = service;
  auto sockets =
      SocketListener::start([owner = listener.get()] { return owner->open_socket(); },
                            SocketListener::Connections::short_lived,
                            [self](LocalConnection& connection) {
                              // If this fails, the client sees the connection close.
                              ::send(connection.socket.get(), &self, sizeof self, MSG_NOSIGNAL);
                              return SocketListener::Next::done;
                            });
  if (!sockets) return fail(sockets);
  listener->sockets_ = std::move(*sockets);
  return listener;
}

// Binds the service. If the kernel chooses the port, that port is recorded, so that a socket which
// replaces this one binds it too. Only the first call, made by open(), can change service_.
Result<UniqueFd> ServiceListener::open_socket() {
  const SocketAddress where(service_);
  UniqueFd socket(::socket(where.get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int fd = socket.get();
  const int on = 1;
  if (fd < 0 || ::setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(fd, where.get(), where.size()) != 0 || ::listen(fd, SOMAXCONN) != 0) {
    const int error = errno;
    return fail_call(("binding " + wire::describe(service_)).c_str(), error);
  }
  if (service_.service_port != 0) return socket;
  sockaddr_in6 bound{};  // The port is at the same offset in both families.
  socklen_t size = sizeof bound;
  if (::getsockname(fd, reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
    return fail_call("getsockname");
  }
  service_.service_port = ntohs(bound.sin6_port);
  return socket;
}

}  // namespace xe::rdm
