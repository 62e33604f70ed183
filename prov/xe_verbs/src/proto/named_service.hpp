// Addressing by node and service. An endpoint bound to a service hands its address, token
// included, to whoever connects to that TCP port; no data travels that way.
#pragma once

#include <memory>

#include "base/service.hpp"
#include "base/unique_fd.hpp"
#include "wire/address.hpp"

namespace xe::proto {

// Either may be null. With no node, a source is every interface and a destination is loopback.
Result<wire::Address> name_service(const char* node, const char* service, bool is_source,
                                   bool numeric_only);

// Fails with FI_EAGAIN while nobody answers there.
Result<wire::Address> look_up_service(const wire::Address& service);

class ServiceListener {
 public:
  static Result<std::unique_ptr<ServiceListener>> open(const wire::Address& service,
                                                       const wire::Address& self);

 private:
  UniqueFd socket_;
  Watch watch_;
};

}  // namespace xe::proto
