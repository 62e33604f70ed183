// Addressing by node and service. An endpoint bound to a service hands its address, token
// included, to whoever connects to that TCP port; no data travels that way.
#pragma once

#include <netinet/in.h>

#include <memory>

#include "common/unique_fd.hpp"
#include "util/async_thread.hpp"
#include "wire/address.hpp"

namespace xe::rdm {

// Either may be null. With no node, a source is every interface and a destination is loopback.
Result<wire::Address> name_service(const char* node, const char* service, bool is_source,
                                   bool numeric_only);

bool is_ipv4(const wire::Address& service);
wire::Address service_at(const sockaddr_in& socket);
// No interface and no port: the source address of an endpoint that is bound to nothing.
inline wire::Address unbound_service() { return service_at({}); }
sockaddr_in ipv4_socket_of(const wire::Address& service);

// Fails with FI_EAGAIN while nobody answers there.
Result<wire::Address> look_up_service(const wire::Address& service);

class ServiceListener {
 public:
  static Result<std::unique_ptr<ServiceListener>> open(const wire::Address& service,
                                                       const wire::Address& self);

  // With the port that the kernel chose, if the service left it open.
  const wire::Address& service() const { return service_; }

 private:
  void answer(const wire::Address& self);

  wire::Address service_;
  UniqueFd socket_;
  UniqueFd spare_;  // Makes room for a caller, who would else keep the async thread spinning.
  AsyncHandler watch_;
};

}  // namespace xe::rdm
