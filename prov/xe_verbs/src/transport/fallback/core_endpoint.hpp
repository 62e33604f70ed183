// An RDM endpoint of the provider that carries the fallback transport, with all that it needs.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <memory>

#include "transport/transport.hpp"

namespace xe::fallback {

struct CloseFid {
  template <class Object>
  void operator()(Object* object) const {
    fi_close(&object->fid);
  }
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};

template <class Object>
using Owned = std::unique_ptr<Object, CloseFid>;

// Converts the result of a libfabric call.
Status check_call(const char* name, ssize_t result);

// What a grant of register_for_reads keeps in wire::RemoteBuffer::access.
struct GrantAccess {
  static GrantAccess of(const wire::RemoteBuffer& granted) {
    Bytes access = granted.access;
    return take<GrantAccess>(access).value_or(GrantAccess{});
  }

  uint64_t key = 0;  // The provider's, which it may give to a later grant too.
  uint64_t id = 0;   // It is random, so no other grant has it.
};

// The provider is asked to be thread-safe, so any thread may use it.
class CoreEndpoint {
 public:
  // `provider` need not be among those that FI_PROVIDER names.
  static Result<std::unique_ptr<CoreEndpoint>> open(const std::string& provider);

  fid_ep* ep() const { return ep_.get(); }
  fid_cq* cq() const { return cq_.get(); }
  int wait_fd() const { return wait_fd_; }
  size_t send_queue_size() const { return info_->tx_attr->size; }

  // Drives the provider without taking a completion. Returns whether there is none, and a thread
  // may wait for wait_fd().
  bool is_quiet();

  // These put the endpoint's name in its address, and look up that of a peer.
  Status write_name(wire::Address& address);
  Result<fi_addr_t> insert(const wire::Address& peer);

  // Lets peers read host memory. The grant may outlive this object.
  Result<transport::ReadGrant> register_for_reads(const gpu::Span& memory);

 private:
  struct Domain {
    Owned<fi_info> info;
    Owned<fid_fabric> fabric;
    Owned<fid_domain> domain;
  };

  Status open_objects();

  std::shared_ptr<Domain> domain_ = std::make_shared<Domain>();
  fi_info* info_ = nullptr;  // The entry of the domain's list that is in use.
  Owned<fid_av> av_;
  Owned<fid_cq> cq_;
  Owned<fid_ep> ep_;
  int wait_fd_ = -1;
};

}  // namespace xe::fallback
