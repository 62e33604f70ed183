// Implements opening, binding, enabling and closing an endpoint, and its options.
#include "fi/endpoint.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <sched.h>

#include <climits>

#include "fi/capabilities.hpp"
#include "fi/statistics.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

namespace xe::fi {
namespace {

// Polls until injects and control packets have left, or the timeout passes. The application regards
// them as sent, and MPI libraries close without a barrier. Then it ends the peers' direct RMA.
int drain(Endpoint& endpoint) {
  // MPI regards these as sent, however long their receiver computes. A peer's loss ends them.
  while (endpoint.rdm.ep().has_queued_messages()) {
    if (!endpoint.domain->progress()) ::sched_yield();
  }
  const auto deadline = Clock::now() + settings().connect_timeout;
  const auto waits = endpoint.rdm.await_notified_peers();
  while (!endpoint.rdm.is_drained() && Clock::now() < deadline) {
    endpoint.domain->progress();
    ::sched_yield();
  }
  endpoint.rdm.grantor().revoke_all();
  endpoint.domain->wait_for_revocations();
  return 0;
}

int close(fid* handle) {
  Endpoint& endpoint = object_of<Endpoint>(handle);
  const Ref<Domain> domain(*endpoint.domain);
  {
    const Domain::Lock lock(*domain);
    const std::unique_ptr<Endpoint> owner(&endpoint);
    endpoint.rdm.ep().unbind_all();
    if (endpoint.enabled) catch_to_errno([&] { return drain(endpoint); });
    domain->remove_endpoint(endpoint.rdm);
  }
  note_endpoint_closed();
  return 0;
}

int bind_queue(Endpoint& endpoint, CompletionQueue& queue, uint64_t flags) {
  if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) return -FI_EBADFLAGS;
  if (const auto bound = endpoint.rdm.ep().bind_cq(queue.cq, flags); !bound) {
    return log_and_return(bound.error());
  }
  endpoint.queues.emplace_back(queue);
  const uint64_t always = (flags & FI_SELECTIVE_COMPLETION) ? 0 : FI_COMPLETION;
  if (flags & FI_TRANSMIT) endpoint.transmit.always = always;
  if (flags & FI_RECV) endpoint.receive.always = always;
  if (endpoint.enabled) endpoint.apply_bindings();
  return 0;
}

int bind_counter(Endpoint& endpoint, EventCounter& counter, uint64_t flags) {
  if (flags & ~(kMessageDirections | kAccessDirections)) return -FI_EBADFLAGS;
  if (const auto bound = endpoint.rdm.ep().bind_counter(counter.cntr, flags); !bound) {
    return log_and_return(bound.error());
  }
  endpoint.counters.emplace_back(counter);
  if (!endpoint.enabled) return 0;
  endpoint.apply_bindings();
  // A grant tells its holder whether to report accesses, so the holders must ask again.
  if (flags & (FI_REMOTE_READ | FI_REMOTE_WRITE)) {
    endpoint.rdm.grantor().revoke_each(endpoint.domain->resources().regions());
    endpoint.domain->wait_for_revocations();
  }
  return 0;
}

int bind_addresses(Endpoint& endpoint, AddressVector& vector, uint64_t /*flags*/) {
  if (endpoint.addresses)
    return log_and_return(fail(FI_EINVAL, "the endpoint already has an address vector"));
  endpoint.rdm.use_addresses(vector.table);
  endpoint.addresses = Ref(vector);
  return 0;
}

// libfabric asks for all bindings before fi_enable. Its own providers take them later too, and
// OpenSHMEM libraries rely on that.
int bind(fid* handle, fid* other, uint64_t flags) {
  Endpoint& endpoint = object_of<Endpoint>(handle);
  const Domain::Lock lock(*endpoint.domain);
  const auto in_domain = [&]<class Object>(int (*bind_one)(Endpoint&, Object&, uint64_t)) {
    Object& object = object_of<Object>(other);
    return &*object.domain == &*endpoint.domain ? bind_one(endpoint, object, flags) : -FI_EDOMAIN;
  };
  switch (other->fclass) {
    case FI_CLASS_CQ:
      return in_domain(bind_queue);
    case FI_CLASS_CNTR:
      return in_domain(bind_counter);
    case FI_CLASS_AV:
      return in_domain(bind_addresses);
    case FI_CLASS_EQ:
      return 0;
    default:
      return -FI_EINVAL;
  }
}

int enable(Endpoint& endpoint) {
  if (endpoint.enabled) return 0;
  if (!endpoint.addresses)
    return log_and_return(fail(FI_ENOAV, "the endpoint has no address vector"));
  if (endpoint.queues.empty() && endpoint.counters.empty()) {
    return log_and_return(fail(FI_ENOCQ, "the endpoint has no completion queue or counter"));
  }
  endpoint.enable();
  return 0;
}

// Implements FI_GETOPSFLAG and FI_SETOPSFLAG.
int exchange_flags(Endpoint& endpoint, int command, uint64_t& flags) {
  const bool transmits = flags & FI_TRANSMIT;
  if (transmits == ((flags & FI_RECV) != 0)) return -FI_EINVAL;
  uint64_t& defaults = (transmits ? endpoint.transmit : endpoint.receive).defaults;
  const uint64_t wanted = flags & ~kMessageDirections;
  if (command == FI_GETOPSFLAG) {
    flags = defaults;
  } else if (wanted & ~(transmits ? kTransmitFlags : kReceiveFlags)) {
    return -FI_EBADFLAGS;
  } else {
    defaults = wanted;
    endpoint.update_message_flags();
  }
  return 0;
}

int control(fid* handle, int command, void* argument) {
  Endpoint& endpoint = object_of<Endpoint>(handle);
  const Domain::Lock lock(*endpoint.domain);
  if (command == FI_ENABLE) return enable(endpoint);
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
  return exchange_flags(endpoint, command, *static_cast<uint64_t*>(argument));
}

ssize_t cancel(fid* handle, void* context) {
  Endpoint& endpoint = object_of<Endpoint>(handle);
  const Domain::Lock lock(*endpoint.domain);
  // Cancelling too late is not an error. The operation's own completion says what happened.
  if (endpoint.rdm.cancel(context)) endpoint.domain->resources().wakeup().notify();
  return 0;
}

int get_option(fid* handle, int level, int name, void* value, size_t* size) {
  if (level == FI_OPT_ENDPOINT && name == FI_OPT_FI_HMEM_P2P) {
    if (std::exchange(*size, sizeof(int)) < sizeof(int)) return -FI_ETOOSMALL;
    *static_cast<int*>(value) = object_of<Endpoint>(handle).p2p_option;
    return 0;
  }
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
  if (std::exchange(*size, sizeof(size_t)) < sizeof(size_t)) return -FI_ETOOSMALL;
  Endpoint& endpoint = object_of<Endpoint>(handle);
  const Domain::Lock lock(*endpoint.domain);
  *static_cast<size_t*>(value) = endpoint.rdm.receiver().min_multi_recv();
  return 0;
}

int set_p2p_option(Endpoint& endpoint, int option) {
  const Domain::Lock lock(*endpoint.domain);
  if (option < FI_HMEM_P2P_ENABLED || option > FI_HMEM_P2P_DISABLED) return -FI_EINVAL;
  if (endpoint.enabled) return -FI_EOPBADSTATE;
  endpoint.p2p_option = option;
  return 0;
}

int set_option(fid* handle, int level, int name, const void* value, size_t size) {
  if (level == FI_OPT_ENDPOINT && name == FI_OPT_FI_HMEM_P2P) {
    if (size != sizeof(int)) return -FI_EINVAL;
    return set_p2p_option(object_of<Endpoint>(handle), *static_cast<const int*>(value));
  }
  if (level == FI_OPT_ENDPOINT && name == kOptionForeignGpuApi) return 0;
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
  if (size != sizeof(size_t)) return -FI_EINVAL;
  Endpoint& endpoint = object_of<Endpoint>(handle);
  const Domain::Lock lock(*endpoint.domain);
  endpoint.rdm.receiver().set_min_multi_recv(*static_cast<const size_t*>(value));
  return 0;
}

int get_name(fid* handle, void* buffer, size_t* size) {
  const Endpoint& endpoint = object_of<Endpoint>(handle);
  const NameFormat& names = endpoint.domain->names;
  const bool fits = *size >= names.size();
  names.write(names.is_socket() ? endpoint.service->service() : endpoint.rdm.address(), buffer,
              size);
  return fits ? 0 : -FI_ETOOSMALL;
}

Result<wire::Address> service_on_this_host() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), host.size() - 1);
  return rdm::name_service(host.data(), nullptr, true, false);
}

// Starts the name service for the endpoint if its source address asks for one. Only a service
// address can be bound to, because an endpoint's own address is random and never reused.
Status bind_service(Endpoint& endpoint, const fi_info& info) {
  const NameFormat& names = endpoint.domain->names;
  Result<wire::Address> service = rdm::unbound_service();
  if (info.src_addr != nullptr) service = names.parse(bytes_at(info.src_addr, info.src_addrlen));
  if (names.is_socket() && service == rdm::unbound_service()) service = service_on_this_host();
  if (!service) return fail(service);
  const bool names_port = service->kind == wire::AddressKind::service && service->service_port != 0;
  if (!names_port && !names.is_socket()) return {};
  return rdm::ServiceListener::open(*service, endpoint.rdm.address()).map([&](auto listener) {
    endpoint.service = std::move(listener);
  });
}

constinit fi_ops object_ops{
    sizeof(fi_ops), kNoThrow<close>, kNoThrow<bind>, kNoThrow<control>, kNoThrow<open_endpoint_ops>,
    nullptr,        kUnsupported};

constinit fi_ops_ep endpoint_ops{sizeof(fi_ops_ep),    kNoThrow<cancel>, kNoThrow<get_option>,
                                 kNoThrow<set_option>, kUnsupported,     kUnsupported,
                                 kUnsupported,         kUnsupported};

constinit fi_ops_cm connection_ops{
    sizeof(fi_ops_cm), kUnsupported, kNoThrow<get_name>, kUnsupported, kUnsupported,
    kUnsupported,      kUnsupported, kUnsupported,       kUnsupported, kUnsupported};

constinit fi_ops_collective collective_ops{sizeof(fi_ops_collective),
                                           kUnsupported,
                                           kUnsupported,
                                           kUnsupported,
                                           kUnsupported,
                                           kUnsupported,
                                           kUnsupported,
                                           kUnsupported,
                                           kUnsupported,
                                           kUnsupported,
                                           kUnsupported,
                                           kUnsupported};

}  // namespace

void Endpoint::enable() {
  domain->add_endpoint(rdm);
  enabled = true;
  rdm.ep().require_p2p(p2p_option == FI_HMEM_P2P_REQUIRED);
  if (p2p_option == FI_HMEM_P2P_DISABLED) rdm.disable_p2p();
  apply_bindings();
  domain->resources().wakeup().notify();
}

void Endpoint::apply_bindings() {
  rdm.ep().choose_fast_cqs();
  update_message_flags();
}

// MPICH makes FI_DELIVERY_COMPLETE the default for the sake of its RMA. No send of MPI's needs it,
// and it would keep an eager one waiting until the receiver polls.
void Endpoint::update_message_flags() {
  const uint64_t unneeded = rdm.ep().serves_mpi() ? FI_DELIVERY_COMPLETE : 0;
  send_flags = (transmit.for_flagless_calls() & ~unneeded) | FI_SEND;
  tagged_receive_flags = (receive.for_flagless_calls() & ~FI_MULTI_RECV) | FI_TAGGED;
}

int open_endpoint(fid_domain* domain, fi_info* info, fid_ep** out, void* context) {
  if (info == nullptr || info->tx_attr == nullptr || info->rx_attr == nullptr) return -FI_EINVAL;
  if (info->ep_attr != nullptr && info->ep_attr->type != FI_EP_RDM) {
    return log_and_return(fail(FI_EINVAL, "the only endpoint type is FI_EP_RDM"));
  }
  const rdm::EpOptions options{.reports_sources = (info->caps & FI_SOURCE) != 0,
                               .orders_rma = (info->tx_attr->msg_order & kCostlyOrders) != 0,
                               .orders_reads = (info->tx_attr->msg_order & kFreeOrders) != 0,
                               .serves_mpi = opening_for_mpi};
  auto endpoint = std::make_unique<Endpoint>(static_cast<Domain&>(*domain), options);
  static_cast<fid_ep&>(*endpoint) = {{},       &endpoint_ops, &connection_ops, &message_ops,
                                     &rma_ops, &tagged_ops,   &atomic_ops,     &collective_ops};
  endpoint->transmit.defaults = info->tx_attr->op_flags & kTransmitFlags;
  endpoint->receive.defaults = info->rx_attr->op_flags & kReceiveFlags;
  endpoint->directs_receives = info->caps & FI_DIRECTED_RECV;

  const Status status = endpoint->rdm.open(endpoint->domain->nic).and_then([&] {
    return bind_service(*endpoint, *info);
  });
  if (!status) return log_and_return(status.error());
  note_endpoint_opened();
  return release_to_caller(std::move(endpoint), FI_CLASS_EP, object_ops, context, out);
}

}  // namespace xe::fi
