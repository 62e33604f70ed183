// Implements fi_rma, the initiator's calls. rdm/rma_target.cpp serves them at the peer.
#include "fi/posting.hpp"
#include "rdm/initiator.hpp"

namespace xe::fi {
namespace {

// Stands for the target's size in calls that take it from their local buffers.
constexpr uint64_t kAsBuffers = UINT64_MAX;

ssize_t post_read(fid_ep* handle, Buffers buffers, fi_addr_t source, wire::Target target,
                  void* context, uint64_t flags) {
  Endpoint& endpoint = endpoint_of(handle);
  const Domain::Lock lock(*endpoint.domain);
  const auto start = [&](rdm::Peer* peer) -> Status {
    auto memory =
        endpoint.domain->resources().regions().query_pointer(buffers.ranges, buffers.descriptors);
    if (!memory) return fail(memory);
    if (target.size < memory->size()) *memory = memory->part(0, target.size);
    target.size = memory->size();
    const rdm::OpContext op_context{&peer->ep().bindings().read, context, FI_RMA | FI_READ,
                                    flags & ~FI_INJECT};
    return rdm::start_fetch(*peer, op_context, {.type = wire::Type::read}, bytes_of(target),
                            std::move(*memory));
  };
  return finish_post(endpoint, ready_peer(endpoint, source).and_then(start));
}

ssize_t post_write(fid_ep* handle, Buffers buffers, fi_addr_t destination,
                   const wire::Target& target, uint64_t data, void* context, uint64_t flags) {
  return post_send(endpoint_of(handle), buffers, destination,
                   header_for(wire::Type::write, 0, 0, data, flags & FI_REMOTE_CQ_DATA), target,
                   context, flags);
}

uint64_t default_flags(fid_ep* handle) { return endpoint_of(handle).transmit.for_flagless_calls(); }

ssize_t readv(fid_ep* handle, const iovec* ranges, void** descriptors, size_t count,
              fi_addr_t source, uint64_t address, uint64_t key, void* context) {
  return post_read(handle, {{ranges, count}, descriptors}, source, {address, kAsBuffers, key},
                   context, default_flags(handle));
}

ssize_t read(fid_ep* handle, void* buffer, size_t size, void* descriptor, fi_addr_t source,
             uint64_t address, uint64_t key, void* context) {
  const iovec range{buffer, size};
  return readv(handle, &range, &descriptor, 1, source, address, key, context);
}

ssize_t writev(fid_ep* handle, const iovec* ranges, void** descriptors, size_t count,
               fi_addr_t destination, uint64_t address, uint64_t key, void* context) {
  return post_write(handle, {{ranges, count}, descriptors}, destination, {address, kAsBuffers, key},
                    0, context, default_flags(handle));
}

ssize_t write(fid_ep* handle, const void* buffer, size_t size, void* descriptor,
              fi_addr_t destination, uint64_t address, uint64_t key, void* context) {
  const iovec range{const_cast<void*>(buffer), size};
  return writev(handle, &range, &descriptor, 1, destination, address, key, context);
}

ssize_t writedata(fid_ep* handle, const void* buffer, size_t size, void* descriptor, uint64_t data,
                  fi_addr_t destination, uint64_t address, uint64_t key, void* context) {
  const iovec range{const_cast<void*>(buffer), size};
  return post_write(handle, {{&range, 1}, &descriptor}, destination, {address, kAsBuffers, key},
                    data, context, default_flags(handle) | FI_REMOTE_CQ_DATA);
}

// Implements fi_inject_write, and fi_inject_writedata when `Data` is not empty.
template <class... Data>
struct Injects {
  static ssize_t call(fid_ep* handle, const void* buffer, size_t size, Data... data,
                      fi_addr_t destination, uint64_t address, uint64_t key) {
    const iovec range{const_cast<void*>(buffer), size};
    return post_write(handle, {{&range, 1}, nullptr}, destination, {address, kAsBuffers, key},
                      (data | ... | 0), nullptr,
                      kInjectCall | (sizeof...(Data) != 0 ? FI_REMOTE_CQ_DATA : 0));
  }
};

template <bool Writes>
ssize_t transfer_message(fid_ep* handle, const fi_msg_rma* message, uint64_t flags) {
  if (message->rma_iov_count != 1) {
    return log_and_return(
        fail(FI_EINVAL, "RMA takes one remote range, not {}", message->rma_iov_count));
  }
  const Buffers buffers{{message->msg_iov, message->iov_count}, message->desc};
  const wire::Target target{message->rma_iov->addr, message->rma_iov->len, message->rma_iov->key};
  flags |= endpoint_of(handle).transmit.always;
  return Writes ? post_write(handle, buffers, message->addr, target, message->data,
                             message->context, flags)
                : post_read(handle, buffers, message->addr, target, message->context, flags);
}

}  // namespace

constinit fi_ops_rma rma_ops{sizeof(fi_ops_rma),
                             kNoThrow<read>,
                             kNoThrow<readv>,
                             kNoThrow<transfer_message<false>>,
                             kNoThrow<write>,
                             kNoThrow<writev>,
                             kNoThrow<transfer_message<true>>,
                             kNoThrow<Injects<>::call>,
                             kNoThrow<writedata>,
                             kNoThrow<Injects<uint64_t>::call>};

}  // namespace xe::fi
