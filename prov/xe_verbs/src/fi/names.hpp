// The formats in which an application sees addresses. By default it sees an endpoint's own address.
// A program that insists on IPv4 socket addresses sees the address of a name service that each
// endpoint then runs.
#pragma once

#include <rdma/fabric.h>

#include "wire/address.hpp"

namespace xe::fi {

class NameFormat {
 public:
  static bool is_supported(uint32_t format) {
    return format == FI_FORMAT_UNSPEC || format == FI_SOCKADDR || format == FI_SOCKADDR_IN;
  }

  explicit NameFormat(uint32_t format) : is_socket_(format != FI_FORMAT_UNSPEC) {}

  bool is_socket() const { return is_socket_; }
  size_t size() const;
  Result<wire::Address> parse(Bytes name) const;

  // Writes as much of the address as fits, and sets `*size` to its full size, as fi_getname and
  // fi_av_lookup do.
  void write(const wire::Address& address, void* buffer, size_t* size) const;

 private:
  bool is_socket_;
};

}  // namespace xe::fi
