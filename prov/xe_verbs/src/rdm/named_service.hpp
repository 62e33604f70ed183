// Addressing by host name and TCP port, which libfabric calls node and service. An endpoint that is
// bound to a service sends its address, including its token, to whoever connects to that port. No
// message data travels that way. A wire::Address of kind `service` holds the IP address and port.
#pragma once

#include <netinet/in.h>

#include <memory>

#include "util/socket_listener.hpp"
#include "wire/address.hpp"

namespace xe::rdm {

// Resolves `node` and `service` with getaddrinfo, preferring IPv4. Either may be null. With no
// node, a source address means every interface, and a destination means loopback.
Result<wire::Address> name_service(const char* node, const char* service, bool is_source,
                                   bool numeric_only);

bool is_ipv4(const wire::Address& service);

// These convert between a service address and an IPv4 socket address.
wire::Address service_at(const sockaddr_in& socket);
sockaddr_in ipv4_socket_of(const wire::Address& service);

// The source address of an endpoint that is not bound to a service. It has no interface or port.
inline wire::Address unbound_service() { return service_at({}); }

// Connects to `service` and returns the address of the endpoint there. It blocks for up to a second
// to connect and a second for the reply, and fails with FI_EAGAIN if nobody answers.
Result<wire::Address> look_up_service(const wire::Address& service);

// Listens on a TCP port, and replies to each connection with an endpoint's address.
class ServiceListener {
 public:
  static Result<std::unique_ptr<ServiceListener>> open(const wire::Address& service,
                                                       const wire::Address& self);

  // The address that is bound. If port zero was asked for, this has the port that the kernel chose.
  const wire::Address& service() const { return service_; }

 private:
  Result<UniqueFd> open_socket();

  wire::Address service_;
  std::unique_ptr<SocketListener> sockets_;
};

}  // namespace xe::rdm
