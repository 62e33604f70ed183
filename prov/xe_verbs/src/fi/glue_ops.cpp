// Implements fi_xe_verbs_glue_ops: the MPI glue's own endpoint, and its hook in progress.
#include "fi/glue_ops.hpp"

#include "fi/last_error.hpp"
#include "fi/memory_region.hpp"
#include "fi/rma.hpp"
#include "gpu/application_list.hpp"
#include "rdm/rma_op.hpp"
#include "util/counters.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

namespace xe {

struct GlueEndpoint {
  struct Close {
    void operator()(fi::Endpoint* endpoint) const { fi_close(&endpoint->fid); }
  };

  static fi_domain_attr unlocked() {
    fi_domain_attr attributes{};
    attributes.threading = FI_THREAD_DOMAIN;
    attributes.mr_mode = FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    return attributes;
  }

  fi::Fabric fabric;
  fi::Domain domain{fabric, unlocked(), fi::NameFormat(FI_FORMAT_UNSPEC)};
  rdm::CompletionQueue cq{128};
  rdm::AddressTable addresses;
  std::unique_ptr<fi::Endpoint, Close> endpoint;
};

namespace fi {
namespace {

static_assert(sizeof(GlueEndpointName) == sizeof(wire::Address));
static_assert(static_cast<int>(GlueTurn::worked) == static_cast<int>(ServiceThread::Turn::worked));

Status open(GlueEndpoint& glue) {
  fi_tx_attr transmit{};
  fi_rx_attr receive{};
  fi_info info{};
  info.caps = FI_TAGGED | FI_DIRECTED_RECV;
  info.tx_attr = &transmit;
  info.rx_attr = &receive;
  fid_ep* handle = nullptr;
  const bool was_opening = std::exchange(opening_for_mpi, true);
  const int code = open_endpoint(&glue.domain, &info, &handle, nullptr);
  opening_for_mpi = was_opening;
  if (code != 0) {
    return fail(-code, "cannot open an endpoint for the MPI glue: {}", fi_strerror(-code));
  }
  Endpoint& endpoint = endpoint_of(handle);
  glue.endpoint.reset(&endpoint);
  endpoint.rdm.use_addresses(glue.addresses);
  return endpoint.rdm.ep().bind_cq(glue.cq, FI_TRANSMIT | FI_RECV).map([&] { endpoint.enable(); });
}

int open_glue_endpoint(GlueEndpoint** opened, GlueEndpointName* name, GlueTurn (*take_turn)()) {
  return run_op([&] {
    auto glue = std::make_unique<GlueEndpoint>();
    glue->domain.start_service(
        [take_turn] { return static_cast<ServiceThread::Turn>(take_turn()); });
    return open(*glue).map([&] {
      *name = std::bit_cast<GlueEndpointName>(glue->endpoint->rdm.address());
      *opened = glue.release();
    });
  });
}

int insert(GlueEndpoint* glue, const GlueEndpointName* name, uint64_t* peer) {
  return run_op([&] {
    return wire::parse_address(*name).map([&](const wire::Address& address) {
      *peer = glue->addresses.number_of(address.endpoint);
      if (*peer == FI_ADDR_NOTAVAIL) *peer = glue->addresses.insert(address);
    });
  });
}

int send(GlueEndpoint* glue, const GlueMessage* message) {
  Endpoint& endpoint = *glue->endpoint;
  const auto header =
      header_for(wire::Type::message, wire::kTagged, message->tag, message->data, true);
  bool complete = false;
  const int code = run_op([&]() -> Status {
    rdm::Peer* known = message->cpu_reachable ? endpoint.rdm.known_peer(message->peer) : nullptr;
    complete = known != nullptr &&
               try_send_fast(*known, bytes_at(message->address, message->size), header, nullptr, 0);
    if (complete) return {};
    const auto peer = ready_peer(endpoint, message->peer);
    if (!peer) return fail(peer);
    auto span = gpu::query_pointer(message->address, message->size);
    if (!span) return fail(span);
    return send_memory(endpoint, **peer, rdm::Memory(std::move(*span)), header, message->context,
                       FI_COMPLETION);
  });
  return complete ? 1 : code;
}

int receive(GlueEndpoint* glue, const GlueMessage* message) {
  return run_op([&]() -> Status {
    rdm::RdmEndpoint& endpoint = glue->endpoint->rdm;
    const auto peer = message->peer == kAnyGluePeer ? nullptr : endpoint.peer_at(message->peer);
    if (!peer) return fail(peer);
    // Only the CPU stores a message this small, so USM may be taken for host memory.
    auto span = message->cpu_reachable && !rdm::is_worth_remote_read(message->size)
                    ? gpu::host_span(message->address, message->size)
                    : gpu::query_pointer(message->address, message->size);
    if (!span) return fail(span);
    constexpr uint64_t kFlags = FI_COMPLETION | FI_TAGGED;
    const rdm::Selector selector{.source = *peer, .tagged = true, .tag = message->tag, .ignore = 0};
    rdm::Receiver& receiver = endpoint.receiver();
    if (!span->on_host() || !receiver.try_post_fast(message->address, message->size,
                                                    message->context, kFlags, selector)) {
      receiver.post(receiver.make(message->address, std::move(*span), message->context, kFlags),
                    selector);
    }
    return {};
  });
}

int progress(GlueEndpoint* glue) {
  bool worked = false;
  const int code = run_op([&] {
    worked = glue->domain.progress();
    return Status();
  });
  return worked ? 1 : code;
}

int take(GlueEndpoint* glue, GlueCompletion* completion) {
  rdm::CompletionQueue& cq = glue->cq;
  if (cq.ready() != 0) {
    cq.look(1, [&](const rdm::Cqe& cqe) {
      *completion = {cqe.entry.op_context, cqe.entry.len, cqe.entry.data, 0};
    });
    cq.drop(1);
    return 1;
  }
  if (!cq.error_is_next()) return 0;
  const rdm::ErrorCqe failure = cq.pop_error();
  *completion = {failure.cqe.entry.op_context, 0, 0, failure.error.code};
  remember(failure.error.code, failure.error.cause);
  return 1;
}

bool is_idle(GlueEndpoint* glue) {
  return glue->endpoint->rdm.pending() == 0 && glue->endpoint->rdm.is_drained();
}

int open_region(GlueEndpoint* glue, void* address, size_t size, uint64_t* key,
                GlueRegion** region) {
  fid_mr* opened = nullptr;
  const int code =
      registration_ops.reg(&glue->domain.fid, address, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0,
                           0, &opened, nullptr);
  if (code != 0) return remember(-code, "cannot register the window's memory");
  *key = opened->key;
  *region = reinterpret_cast<GlueRegion*>(opened);
  return 0;
}

int access(GlueEndpoint* glue, const GlueMessage* message, bool writes, uint64_t key,
           uint64_t offset) {
  return run_op([&]() -> Status {
    Endpoint& endpoint = *glue->endpoint;
    rdm::RmaCall call{{offset, message->size, key}, 0, message->context, FI_COMPLETION, writes};
    const bool is_small = message->cpu_reachable && message->size - 1 < transport::kMaxSmallAccess;
    rdm::Peer* known = is_small ? endpoint.rdm.known_peer(message->peer) : nullptr;
    if (known != nullptr && rdm::try_small_rma(*known, call, message->address)) return {};
    const iovec range{message->address, message->size};
    return start_rma(endpoint, message->peer, call, {&call.target, 1}, {{&range, 1}, nullptr});
  });
}

void await_peer(GlueEndpoint* glue, uint64_t number, bool waits) {
  run_op([&] {
    return glue->endpoint->rdm.peer_at(number).map([&](rdm::Peer* peer) {
      waits ? peer->awaited().add_wait() : peer->awaited().remove_wait();
    });
  });
}

int check_peer(GlueEndpoint* glue, uint64_t number) {
  rdm::RdmEndpoint& endpoint = glue->endpoint->rdm;
  return run_op([&] {
    return endpoint.peer_at(number).and_then(
        [&](rdm::Peer* peer) { return endpoint.connect(*peer); });
  });
}

int size_in_allocation(const void* address, size_t limit, size_t* size) {
  return run_op([&] {
    return gpu::size_in_allocation(address, limit).map([&](size_t found) { *size = found; });
  });
}

using gpu::ApplicationList;

ApplicationList* inside(GlueList* list) { return reinterpret_cast<ApplicationList*>(list); }
ApplicationList::Event* inside(GlueEvent* event) {
  return reinterpret_cast<ApplicationList::Event*>(event);
}

int open_list(fi_xe_verbs_device* device, void* handle, GlueList** list) {
  return run_op([&] {
    return ApplicationList::open(*reinterpret_cast<gpu::Device*>(device), handle)
        .map([&](auto opened) { *list = reinterpret_cast<GlueList*>(opened.release()); });
  });
}

int make_event(GlueList* list, bool signalled_by_host, GlueEvent** event) {
  using Signaller = ApplicationList::Signaller;
  return run_op([&] {
    return inside(list)
        ->make_event(signalled_by_host ? Signaller::host : Signaller::list)
        .map([&](auto made) { *event = reinterpret_cast<GlueEvent*>(made.release()); });
  });
}

int test_event(GlueEvent* event, uint64_t timeout_ns) {
  bool signalled = false;
  const int code = run_op([&] {
    return inside(event)->is_signalled(std::chrono::nanoseconds(timeout_ns)).map([&](bool found) {
      signalled = found;
    });
  });
  return signalled ? 1 : code;
}

}  // namespace

constexpr fi_xe_verbs_glue_ops kGlueOps{
    .size = sizeof(fi_xe_verbs_glue_ops),
    .progress_is_wanted = [] { return settings().progress; },
    .set_idle_hook = [](bool (*hook)()) { idle_hook = hook; },
    .count_device_eager = [](uint64_t bytes) { count(Counter::device_eager_bytes, bytes); },
    .size_in_allocation = size_in_allocation,
    .open_endpoint = open_glue_endpoint,
    .close_endpoint = [](GlueEndpoint* glue) { delete glue; },
    .insert = insert,
    .send = send,
    .receive = receive,
    .progress = progress,
    .take = take,
    .is_idle = is_idle,
    .open_region = open_region,
    .close_region = [](GlueRegion* region) { fi_close(&reinterpret_cast<fid_mr*>(region)->fid); },
    .access = access,
    .await_peer = await_peer,
    .check_peer = check_peer,
    .go_quiet = stop_telling_user,
    .set_opening_for_mpi = [](bool opening) { opening_for_mpi = opening; },
    .is_known_not_device = gpu::HostPages::contains,
    .open_list = open_list,
    .close_list = [](GlueList* list) { delete inside(list); },
    .set_list_for_launches = [](GlueList* list) { gpu::list_for_launches = inside(list); },
    .make_event = make_event,
    .release_event = [](GlueEvent* event) { delete inside(event); },
    .append_event =
        [](GlueEvent* event) { return run_op([&] { return inside(event)->append(); }); },
    .signal_event =
        [](GlueEvent* event) { return run_op([&] { return inside(event)->signal(); }); },
    .test_event = test_event,
    .count_ipc = [](uint64_t bytes) { count(Counter::ipc_bytes, bytes); },
    .watch_staging = watch_staging,
};

}  // namespace fi
}  // namespace xe
