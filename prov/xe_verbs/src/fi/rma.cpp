// Implements fi_rma, the initiator's calls. rdm/rma_op.hpp carries them out.
#include "fi/rma.hpp"

#include "gpu/query_pointer.hpp"
#include "rdm/rma_op.hpp"

namespace xe::fi {
namespace {

using rdm::RmaCall;

// Stands for the target's size in calls that take it from their local buffers.
constexpr uint64_t kAsBuffers = UINT64_MAX;

[[gnu::noinline]] ssize_t post(Endpoint& endpoint, fi_addr_t number, const RmaCall& call,
                               std::span<wire::Target> targets, Buffers buffers) {
  const Domain::Lock lock(*endpoint.domain);
  return finish_post(endpoint, start_rma(endpoint, number, call, targets, buffers));
}

// The CPU copies the payload of a small access.
bool is_known_host(const rdm::Regions& regions, const void* buffer) {
  return !regions.has_dmabufs() && gpu::HostPages::contains(buffer);
}

[[gnu::noinline]] bool is_on_host(const rdm::Regions& regions, const void* buffer, size_t size,
                                  void* const* descriptor) {
  const auto span = regions.query_pointer(buffer, size, regions.descriptor(descriptor, 0));
  return span && span->on_host();
}

// The entry point of every call with one buffer and one remote range of the same size.
[[gnu::always_inline]] inline ssize_t post_one(fid_ep* handle, const void* buffer,
                                               void* const* descriptor, fi_addr_t number,
                                               const RmaCall& call) {
  Endpoint& endpoint = endpoint_of(handle);
  const size_t size = call.target.size;
  if (size - 1 < transport::kMaxSmallAccess) {
    Domain& domain = *endpoint.domain;
    const Domain::Lock lock(domain);
    const rdm::Regions& regions = domain.resources().regions();
    rdm::Peer* peer = endpoint.rdm.known_peer(number);
    if (peer != nullptr &&
        (is_known_host(regions, buffer) || is_on_host(regions, buffer, size, descriptor)) &&
        rdm::try_small_rma(*peer, call, const_cast<void*>(buffer))) [[likely]] {
      domain.resources().wakeup().notify();
      return 0;
    }
  }
  const iovec range{const_cast<void*>(buffer), size};
  RmaCall copy = call;
  return post(endpoint, number, copy, {&copy.target, 1}, {{&range, 1}, descriptor});
}

// A read has no payload to inject, and brings the target no data.
constexpr uint64_t flags_for(bool writes, uint64_t flags) {
  return writes ? flags : flags & ~(FI_INJECT | FI_REMOTE_CQ_DATA);
}

uint64_t default_flags(fid_ep* handle, bool writes) {
  return flags_for(writes, endpoint_of(handle).transmit.for_flagless_calls());
}

template <bool Writes>
ssize_t transfer_vector(fid_ep* handle, const iovec* ranges, void** descriptors, size_t count,
                        fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  RmaCall call{{address, kAsBuffers, key}, 0, context, default_flags(handle, Writes), Writes};
  return post(endpoint_of(handle), peer, call, {&call.target, 1}, {{ranges, count}, descriptors});
}

template <bool Writes, class Pointer>
ssize_t transfer(fid_ep* handle, Pointer buffer, size_t size, void* descriptor, fi_addr_t peer,
                 uint64_t address, uint64_t key, void* context) {
  return post_one(handle, buffer, &descriptor, peer,
                  {{address, size, key}, 0, context, default_flags(handle, Writes), Writes});
}

ssize_t writedata(fid_ep* handle, const void* buffer, size_t size, void* descriptor, uint64_t data,
                  fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  const uint64_t flags = default_flags(handle, true) | FI_REMOTE_CQ_DATA;
  return post_one(handle, buffer, &descriptor, peer,
                  {{address, size, key}, data, context, flags, true});
}

ssize_t inject_with_data(fid_ep* handle, const void* buffer, size_t size, uint64_t data,
                         fi_addr_t peer, uint64_t address, uint64_t key) {
  return post_one(handle, buffer, nullptr, peer,
                  {{address, size, key}, data, nullptr, kInjectCall | FI_REMOTE_CQ_DATA, true});
}

[[gnu::noinline]] ssize_t inject_alone(fid_ep* handle, const void* buffer, size_t size,
                                       fi_addr_t peer, uint64_t address, uint64_t key) {
  return post_one(handle, buffer, nullptr, peer,
                  {{address, size, key}, 0, nullptr, kInjectCall, true});
}

// No thread sleeps while earlier writes are unfinished, so there is none to wake. The call has no
// descriptor, so a registered dma-buf makes no difference to it.
ssize_t inject(fid_ep* handle, const void* buffer, size_t size, fi_addr_t number, uint64_t address,
               uint64_t key) {
  Endpoint& endpoint = endpoint_of(handle);
  if (Domain& domain = *endpoint.domain; gpu::HostPages::contains(buffer)) {
    const Domain::Lock lock(domain);
    rdm::Peer* peer = endpoint.rdm.known_peer(number);
    if (peer != nullptr && rdm::try_inject(*peer, {address, size, key}, buffer)) return 0;
  }
  return inject_alone(handle, buffer, size, number, address, key);
}

[[gnu::noinline]] ssize_t post_ranges(fid_ep* handle, const fi_msg_rma& message,
                                      const RmaCall& call) {
  if (message.rma_iov_count - 1 >= kMaxRmaRanges) {
    return log_and_return(fail(FI_EINVAL, "RMA takes from 1 to {} remote ranges, not {}",
                               kMaxRmaRanges, message.rma_iov_count));
  }
  boost::container::static_vector<wire::Target, kMaxRmaRanges> targets;
  for (const fi_rma_iov& range : std::span(message.rma_iov, message.rma_iov_count)) {
    targets.push_back({range.addr, range.len, range.key});
  }
  return post(endpoint_of(handle), message.addr, call, {targets.data(), targets.size()},
              {{message.msg_iov, message.iov_count}, message.desc});
}

template <bool Writes>
ssize_t transfer_message(fid_ep* handle, const fi_msg_rma* message, uint64_t flags) {
  RmaCall call{{},
               message->data,
               message->context,
               flags_for(Writes, flags | endpoint_of(handle).transmit.always),
               Writes};
  if (message->iov_count != 1 || message->rma_iov_count != 1 ||
      message->msg_iov->iov_len != message->rma_iov->len) {
    return post_ranges(handle, *message, RmaCall(call));
  }
  call.target = {message->rma_iov->addr, message->rma_iov->len, message->rma_iov->key};
  return post_one(handle, message->msg_iov->iov_base, message->desc, message->addr, call);
}

}  // namespace

Status start_rma(Endpoint& endpoint, fi_addr_t number, const RmaCall& call,
                 std::span<wire::Target> targets, Buffers buffers) {
  const auto peer = ready_peer(endpoint, number);
  if (!peer) return fail(peer);
  auto memory =
      endpoint.domain->resources().regions().query_pointer(buffers.ranges, buffers.descriptors);
  if (!memory) return fail(memory);
  size_t left = memory->size();
  for (wire::Target& target : targets) left -= target.size = std::min(target.size, left);
  if (call.writes && left != 0) {
    return fail(FI_EINVAL, "a write of {} bytes does not fit its target of {}", memory->size(),
                memory->size() - left);
  }
  InjectBuffer injected;
  if (call.flags & FI_INJECT) {
    if (auto gathered = gather_inject(*memory, injected); !gathered) return gathered;
  }
  endpoint.domain->enable_service();
  rdm::start_rma(**peer, call, targets, *memory);
  return {};
}

constinit fi_ops_rma rma_ops{sizeof(fi_ops_rma),
                             kNoThrow<transfer<false, void*>>,
                             kNoThrow<transfer_vector<false>>,
                             kNoThrow<transfer_message<false>>,
                             kNoThrow<transfer<true, const void*>>,
                             kNoThrow<transfer_vector<true>>,
                             kNoThrow<transfer_message<true>>,
                             kNoThrow<inject>,
                             kNoThrow<writedata>,
                             kNoThrow<inject_with_data>};

}  // namespace xe::fi
