#include "rdm/named_service.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "common/values.hpp"

namespace xe::rdm {
namespace {

// IPv4 addresses are kept mapped into IPv6, but used as IPv4: a machine may have no IPv6.
class SocketAddress {
 public:
  explicit SocketAddress(const wire::Address& service) : four_(ipv4_socket_of(service)) {
    six_.sin6_family = AF_INET6;
    six_.sin6_port = htons(service.service_port);
    std::memcpy(&six_.sin6_addr, service.gid.data(), service.gid.size());
  }

  const sockaddr* get() const {
    return is_four() ? reinterpret_cast<const sockaddr*>(&four_)
                     : reinterpret_cast<const sockaddr*>(&six_);
  }
  socklen_t size() const { return is_four() ? sizeof four_ : sizeof six_; }

 private:
  bool is_four() const { return IN6_IS_ADDR_V4MAPPED(&six_.sin6_addr); }

  sockaddr_in four_{};
  sockaddr_in6 six_{};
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
  // getaddrinfo would wrap a number past the last port.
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
  const auto* six = reinterpret_cast<const sockaddr_in6*>(first->ai_addr);
  wire::Address address;
  address.kind = wire::AddressKind::service;
  std::memcpy(address.gid.data(), &six->sin6_addr, address.gid.size());
  address.service_port = ntohs(six->sin6_port);
  return address;
}

Result<wire::Address> look_up_service(const wire::Address& service) {
  const SocketAddress where(service);
  const UniqueFd socket(::socket(where.get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket) return fail_call("socket");
  const timeval patience{1, 0};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    ::setsockopt(socket.get(), SOL_SOCKET, option, &patience, sizeof patience);
  }
  wire::Address answer;
  ssize_t size = ::connect(socket.get(), where.get(), where.size());
  if (size == 0) size = ::recv(socket.get(), &answer, sizeof answer, MSG_WAITALL);
  if (size < 0) return fail(FI_EAGAIN, "{}", std::generic_category().message(errno));
  auto address = wire::parse_address(bytes_of(answer).first(size));
  if (address && address->kind != wire::AddressKind::endpoint) {
    return fail(FI_EINVAL, "the service did not name an endpoint");
  }
  return address;
}

Result<std::unique_ptr<ServiceListener>> ServiceListener::open(const wire::Address& service,
                                                               const wire::Address& self) {
  const SocketAddress where(service);
  auto listener = std::make_unique<ServiceListener>();
  listener->socket_ =
      UniqueFd(::socket(where.get()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int fd = listener->socket_.get();
  const int on = 1;
  if (fd < 0 || ::setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(fd, where.get(), where.size()) != 0 || ::listen(fd, SOMAXCONN) != 0) {
    const int error = errno;
    return fail_call(("binding " + wire::describe(service)).c_str(), error);
  }
  sockaddr_in6 bound{};  // The port is at the same place in both families.
  socklen_t size = sizeof bound;
  if (::getsockname(fd, reinterpret_cast<sockaddr*>(&bound), &size) != 0)
    return fail_call("getsockname");
  listener->service_ = service;
  listener->service_.service_port = ntohs(bound.sin6_port);
  listener->spare_ = UniqueFd(::eventfd(0, EFD_CLOEXEC));
  if (!listener->spare_) return fail_call("eventfd");
  auto watch = AsyncHandler::readable(fd, [at = listener.get(), self] { at->answer(self); });
  if (!watch) return fail(watch);
  listener->watch_ = std::move(*watch);
  return listener;
}

void ServiceListener::answer(const wire::Address& self) {
  spare_ = UniqueFd();
  if (const UniqueFd caller{::accept4(socket_.get(), {}, {}, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    ::send(caller.get(), &self, sizeof self, MSG_NOSIGNAL);
  }
  spare_ = UniqueFd(::eventfd(0, EFD_CLOEXEC));
}

}  // namespace xe::rdm
