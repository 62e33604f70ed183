// fid_ep, the libfabric endpoint. It holds the bound objects and the default flags, and
// rdm::RdmEndpoint runs the protocol.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <vector>

#include "fi/address_vector.hpp"
#include "fi/completion_queue.hpp"
#include "fi/counter.hpp"
#include "fi/domain.hpp"
#include "rdm/named_service.hpp"

namespace xe::fi {

struct Endpoint : fid_ep {
  using Handle = fid_ep;

  // The operation flags of one direction. `defaults` apply to calls that have no flags argument,
  // and `always` is added to every call.
  struct Flags {
    uint64_t for_flagless_calls() const { return defaults | always; }

    uint64_t defaults = 0;
    uint64_t always = FI_COMPLETION;  // Unless its queue was bound with FI_SELECTIVE_COMPLETION.
  };

  Endpoint(Domain& owner, rdm::EpOptions options)
      : domain(owner), rdm(owner.resources(), options) {}

  // Has the domain poll it from now on. The caller holds the lock.
  void enable();
  // Call it when the endpoint is enabled, and after each later binding.
  void apply_bindings();
  // Call it after a change to `transmit` or `receive`.
  void update_message_flags();

  Ref<Domain> domain;
  Flags transmit;
  Flags receive;
  // The flags of the calls that have no flags argument, with FI_SEND or FI_TAGGED already added.
  uint64_t send_flags = 0;
  uint64_t tagged_receive_flags = 0;
  bool enabled = false;
  int p2p_option = FI_HMEM_P2P_ENABLED;
  bool directs_receives = false;

  Ref<AddressVector> addresses;
  std::vector<Ref<CompletionQueue>> queues;
  std::vector<Ref<EventCounter>> counters;
  rdm::RdmEndpoint rdm;
  std::unique_ptr<rdm::ServiceListener> service;
};

// See set_opening_for_mpi in common/glue_ops.hpp.
inline constinit thread_local bool opening_for_mpi = false;

inline Endpoint& endpoint_of(fid_ep* handle) { return static_cast<Endpoint&>(*handle); }

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** out, void* context);
int query_atomic(fid_domain* domain, fi_datatype datatype, fi_op operation, fi_atomic_attr* attr,
                 uint64_t flags);
int open_endpoint_ops(fid* endpoint, const char* name, uint64_t flags, void** ops, void* context);

extern fi_ops_msg message_ops;
extern fi_ops_tagged tagged_ops;
extern fi_ops_rma rma_ops;
extern fi_ops_atomic atomic_ops;

}  // namespace xe::fi
