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

  // The flags of calls that take none, and those added to every call that takes some.
  struct Flags {
    uint64_t of_plain_calls() const { return defaults | always; }

    uint64_t defaults = 0;
    uint64_t always = FI_COMPLETION;  // Unless its queue was bound with FI_SELECTIVE_COMPLETION.
  };

  explicit Endpoint(Domain& owner) : domain(owner), engine(owner.commons) {}

  Dependence<Domain> domain;
  Flags transmit;
  Flags receive;
  bool enabled = false;
  bool directs_receives = false;

  Dependence<AddressVector> addresses;
  std::vector<Dependence<CompletionQueue>> queues;
  std::vector<Dependence<EventCounter>> counters;
  rdm::Engine engine;
  std::unique_ptr<rdm::ServiceListener> service;
};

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
