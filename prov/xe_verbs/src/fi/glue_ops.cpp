// Implements fi_xe_verbs_glue_ops: the MPI glue's own endpoint, and its hook in progress.
#include "fi/glue_ops.hpp"

#include "fi/last_error.hpp"
#include "fi/posting.hpp"
#include "util/counters.hpp"
#include "util/settings.hpp"

namespace xe {

struct GlueEndpoint {
  struct Close {
    void operator()(fi::Endpoint* endpoint) const { fi_close(&endpoint->fid); }
  };

  static fi_domain_attr unlocked() {
    fi_domain_attr attributes{};
    attributes.threading = FI_THREAD_DOMAIN;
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

Status open(GlueEndpoint& glue) {
  fi_tx_attr transmit{};
  fi_rx_attr receive{};
  fi_info info{};
  info.caps = FI_TAGGED | FI_DIRECTED_RECV;
  info.tx_attr = &transmit;
  info.rx_attr = &receive;
  fid_ep* handle = nullptr;
  if (const int code = open_endpoint(&glue.domain, &info, &handle, nullptr); code != 0) {
    return fail(-code, "cannot open an endpoint for the MPI glue: {}", fi_strerror(-code));
  }
  Endpoint& endpoint = endpoint_of(handle);
  glue.endpoint.reset(&endpoint);
  endpoint.rdm.use_addresses(glue.addresses);
  return endpoint.rdm.ep().bind_cq(glue.cq, FI_TRANSMIT | FI_RECV).map([&] { endpoint.enable(); });
}

int open_glue_endpoint(GlueEndpoint** opened, GlueEndpointName* name) {
  return run_op([&] {
    auto glue = std::make_unique<GlueEndpoint>();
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
    return send_memory(**peer, rdm::Memory(std::move(*span)), header, std::nullopt,
                       message->context, FI_COMPLETION);
  });
  return complete ? 1 : code;
}

int receive(GlueEndpoint* glue, const GlueMessage* message) {
  return run_op([&]() -> Status {
    rdm::RdmEndpoint& endpoint = glue->endpoint->rdm;
    const auto peer = endpoint.peer_at(message->peer);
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
  return run_op([&] {
    glue->domain.progress();
    return Status();
  });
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

int size_in_allocation(const void* address, size_t limit, size_t* size) {
  return run_op([&] {
    return gpu::size_in_allocation(address, limit).map([&](size_t found) { *size = found; });
  });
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
};

}  // namespace fi
}  // namespace xe
