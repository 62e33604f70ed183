// Implements fi_atomic, the initiator's calls. A whole operation travels in one packet, so its
// operands are copied before the call returns. rdm/atomic_target.cpp serves it at the peer.
#include "fi/posting.hpp"
#include "rdm/atomic_arithmetic.hpp"
#include "rdm/initiator.hpp"

namespace xe::fi {
namespace {

// The three families of calls: fi_atomic, fi_fetch_atomic and fi_compare_atomic.
enum class AtomicKind { write, fetch, compare };

struct Elements {
  const fi_ioc* runs = nullptr;
  void** descriptors = nullptr;
  size_t count = 0;
};

struct Call {
  AtomicKind kind;
  const fi_msg_atomic& message;
  Elements comparands;
  Elements results;
  uint64_t flags;
};

// The buffers of a call that has one of each.
struct Singles {
  const void* operands;
  const void* comparands;
  void* results;
};

// Returns zero if this kind of call does not allow the operation.
size_t element_size(AtomicKind kind, fi_datatype datatype, fi_op operation) {
  if (rdm::compares(operation) != (kind == AtomicKind::compare) ||
      (kind == AtomicKind::write && operation == FI_ATOMIC_READ)) {
    return 0;
  }
  return rdm::element_size(datatype, operation);
}

// Returns the most elements that one call may have, which is zero in the same case.
size_t max_elements(AtomicKind kind, fi_datatype datatype, fi_op operation) {
  const size_t size = element_size(kind, datatype, operation);
  return size == 0 ? 0 : wire::kEagerLimit / size / (kind == AtomicKind::compare ? 2 : 1);
}

Result<rdm::Memory> query_pointer(Endpoint& endpoint, const Elements& elements,
                                  size_t element_size) {
  std::array<iovec, rdm::kMaxSegments> ranges{};
  if (elements.count > ranges.size()) {
    return fail(FI_EINVAL, "a vector of {} buffers is past the limit of {}", elements.count,
                ranges.size());
  }
  for (size_t i = 0; i < elements.count; ++i) {
    ranges[i] = {elements.runs[i].addr,
                 std::min(elements.runs[i].count, wire::kEagerLimit + 1) * element_size};
  }
  return endpoint.domain->resources().regions().query_pointer({ranges.data(), elements.count},
                                                              elements.descriptors);
}

// Checks the call, packs its operands into one packet, and starts it.
Status start(Endpoint& endpoint, rdm::Peer& peer, const Call& call) {
  const fi_msg_atomic& message = call.message;
  const size_t limit = max_elements(call.kind, message.datatype, message.op);
  if (limit == 0) return fail(FI_EOPNOTSUPP, "this atomic is not defined for its datatype");
  if (message.rma_iov_count != 1) return fail(FI_EINVAL, "an atomic takes one remote range");
  if (message.rma_iov->count > limit) {
    return fail(FI_EMSGSIZE, "an atomic of {} elements is past the limit of {}",
                message.rma_iov->count, limit);
  }
  const size_t element = rdm::element_size(message.datatype, message.op);
  const wire::Target target{message.rma_iov->addr, message.rma_iov->count * element,
                            message.rma_iov->key};
  const auto sized = [&](const Elements& elements) {
    auto memory = query_pointer(endpoint, elements, element);
    if (!memory || memory->size() == target.size) return memory;
    return decltype(memory)(fail(FI_EINVAL, "an atomic's buffers and target differ in length"));
  };

  const bool fetches = call.kind != AtomicKind::write;
  const wire::AtomicRequest request{
      target,
      {static_cast<uint16_t>(message.op), static_cast<uint16_t>(message.datatype), fetches}};
  std::array<std::byte, sizeof request + wire::kEagerLimit> packet;
  std::memcpy(packet.data(), &request, sizeof request);
  size_t size = sizeof request;
  const auto append = [&](const Elements& elements) {
    return sized(elements).and_then([&](const rdm::Memory& memory) {
      return memory.gather_now(packet.data() + std::exchange(size, size + memory.size()));
    });
  };
  Status gathered;
  if (message.op != FI_ATOMIC_READ)
    gathered = append({message.msg_iov, message.desc, message.iov_count});
  if (gathered && call.kind == AtomicKind::compare) gathered = append(call.comparands);
  if (!gathered) return fail(gathered);
  auto results = fetches ? sized(call.results) : rdm::Memory();
  if (!results) return fail(results);

  const rdm::CompletionBindings& bindings = peer.ep().bindings();
  const rdm::OpContext op_context{fetches ? &bindings.read : &bindings.write, message.context,
                                  FI_ATOMIC | (fetches ? FI_READ : FI_WRITE), call.flags};
  const wire::Header header =
      header_for(wire::Type::atomic, 0, 0, message.data, call.flags & FI_REMOTE_CQ_DATA);
  return rdm::start_atomic(peer, op_context, header, {packet.data(), size}, std::move(*results));
}

// The fast path, for a few bytes in single buffers that are known to be host memory. Returns false,
// having done nothing, if the call needs `post`.
[[gnu::always_inline]] inline bool try_small(fid_ep* handle, AtomicKind kind,
                                             const Singles& buffers, fi_addr_t number,
                                             const fi_rma_ioc& target, fi_datatype datatype,
                                             fi_op operation, void* context, uint64_t flags) {
  const bool fetches = kind != AtomicKind::write;
  const bool has_operands = operation != FI_ATOMIC_READ;
  const size_t size =
      std::min(target.count, rdm::kMaxSmallAtomic + 1) * element_size(kind, datatype, operation);
  if (size - 1 >= rdm::kMaxSmallAtomic || (flags & (FI_FENCE | FI_REMOTE_CQ_DATA))) return false;
  Endpoint& endpoint = endpoint_of(handle);
  const Domain::Lock lock(*endpoint.domain);
  rdm::Peer* peer = endpoint.rdm.known_peer(number);
  if (peer == nullptr || endpoint.domain->resources().regions().has_dmabufs() ||
      (has_operands && !rdm::is_small_host_buffer(buffers.operands, size)) ||
      (kind == AtomicKind::compare && !rdm::is_small_host_buffer(buffers.comparands, size)) ||
      (fetches && !rdm::is_small_host_buffer(buffers.results, size))) {
    return false;
  }
  const wire::AtomicRequest request{
      {target.addr, size, target.key},
      {static_cast<uint16_t>(operation), static_cast<uint16_t>(datatype), fetches}};
  Bytes arguments = bytes_at(buffers.operands, has_operands ? size : 0);
  std::array<std::byte, 2 * rdm::kMaxSmallAtomic> both;
  if (kind == AtomicKind::compare) {
    copy_few_bytes(both.data(), buffers.operands, size);
    copy_few_bytes(both.data() + size, buffers.comparands, size);
    arguments = {both.data(), 2 * size};
  }
  const rdm::SmallAtomics::Record record{peer, context, buffers.results,
                                         static_cast<uint8_t>(fetches ? size : 0),
                                         (flags & FI_COMPLETION) != 0};
  if (!peer->ep().small_atomics().try_start(record, request, arguments)) return false;
  endpoint.domain->resources().wakeup().notify();
  return true;
}

// The same for the calls that take a message.
bool try_small(fid_ep* handle, const Call& call) {
  const fi_msg_atomic& message = call.message;
  if (message.rma_iov_count != 1) return false;
  const auto is_single = [&](const Elements& elements) {
    return elements.count == 1 && elements.runs->count == message.rma_iov->count;
  };
  const bool fetches = call.kind != AtomicKind::write;
  const bool compares = call.kind == AtomicKind::compare;
  if (!is_single({message.msg_iov, message.desc, message.iov_count}) ||
      (fetches && !is_single(call.results)) || (compares && !is_single(call.comparands))) {
    return false;
  }
  const Singles buffers{message.msg_iov->addr, compares ? call.comparands.runs->addr : nullptr,
                        fetches ? call.results.runs->addr : nullptr};
  return try_small(handle, call.kind, buffers, message.addr, *message.rma_iov, message.datatype,
                   message.op, message.context, call.flags);
}

ssize_t post(fid_ep* handle, const Call& call) {
  if (try_small(handle, call)) return 0;
  Endpoint& endpoint = endpoint_of(handle);
  const Domain::Lock lock(*endpoint.domain);
  return finish_post(endpoint,
                     ready_peer(endpoint, call.message.addr).and_then([&](rdm::Peer* peer) {
                       return start(endpoint, *peer, call);
                     }));
}

// Posts the calls that give only the target's address, and take its length from their buffers.
[[gnu::noinline]] ssize_t post_vectors(fid_ep* handle, AtomicKind kind, Elements operands,
                                       Elements comparands, Elements results, fi_addr_t peer,
                                       uint64_t address, uint64_t key, fi_datatype datatype,
                                       fi_op operation, void* context,
                                       std::optional<uint64_t> flags = {}) {
  fi_rma_ioc target{address, 0, key};
  const Elements& counted = kind == AtomicKind::write ? operands : results;
  for (const fi_ioc& run : std::span(counted.runs, counted.count)) target.count += run.count;
  const fi_msg_atomic message{operands.runs,  operands.descriptors,
                              operands.count, peer,
                              &target,        1,
                              datatype,       operation,
                              context,        0};
  return post(handle, {kind, message, comparands, results,
                       flags.value_or(endpoint_of(handle).transmit.for_flagless_calls())});
}

// Presents one buffer as a vector of one.
class Single {
 public:
  Single(const void* buffer, size_t count, void* descriptor)
      : run_{const_cast<void*>(buffer), count}, descriptor_(descriptor) {}
  Elements elements() { return {&run_, &descriptor_, 1}; }

 private:
  fi_ioc run_;
  void* descriptor_;
};

// The entry point of the calls that have one buffer of each kind.
[[gnu::always_inline]] inline ssize_t post_singles(fid_ep* handle, AtomicKind kind,
                                                   const Singles& buffers,
                                                   const std::array<void*, 3>& descriptors,
                                                   fi_addr_t peer, const fi_rma_ioc& target,
                                                   fi_datatype datatype, fi_op operation,
                                                   void* context, uint64_t flags) {
  if (try_small(handle, kind, buffers, peer, target, datatype, operation, context, flags))
      [[likely]]
    return 0;
  Single operands(buffers.operands, target.count, descriptors[0]);
  Single comparands(buffers.comparands, target.count, descriptors[1]);
  Single results(buffers.results, target.count, descriptors[2]);
  return post_vectors(handle, kind, operands.elements(), comparands.elements(), results.elements(),
                      peer, target.addr, target.key, datatype, operation, context, flags);
}

uint64_t default_flags(fid_ep* handle) { return endpoint_of(handle).transmit.for_flagless_calls(); }

ssize_t write(fid_ep* handle, const void* buffer, size_t count, void* descriptor, fi_addr_t peer,
              uint64_t address, uint64_t key, fi_datatype datatype, fi_op operation,
              void* context) {
  return post_singles(handle, AtomicKind::write, {buffer, nullptr, nullptr}, {descriptor}, peer,
                      {address, count, key}, datatype, operation, context, default_flags(handle));
}

ssize_t inject(fid_ep* handle, const void* buffer, size_t count, fi_addr_t peer, uint64_t address,
               uint64_t key, fi_datatype datatype, fi_op operation) {
  return post_singles(handle, AtomicKind::write, {buffer, nullptr, nullptr}, {}, peer,
                      {address, count, key}, datatype, operation, nullptr, kInjectCall);
}

ssize_t writev(fid_ep* handle, const fi_ioc* runs, void** descriptors, size_t count, fi_addr_t peer,
               uint64_t address, uint64_t key, fi_datatype datatype, fi_op operation,
               void* context) {
  return post_vectors(handle, AtomicKind::write, {runs, descriptors, count}, {}, {}, peer, address,
                      key, datatype, operation, context);
}

ssize_t fetch(fid_ep* handle, const void* buffer, size_t count, void* descriptor, void* result,
              void* result_descriptor, fi_addr_t peer, uint64_t address, uint64_t key,
              fi_datatype datatype, fi_op operation, void* context) {
  return post_singles(handle, AtomicKind::fetch, {buffer, nullptr, result},
                      {descriptor, nullptr, result_descriptor}, peer, {address, count, key},
                      datatype, operation, context, default_flags(handle));
}

ssize_t fetchv(fid_ep* handle, const fi_ioc* runs, void** descriptors, size_t count,
               fi_ioc* results, void** result_descriptors, size_t result_count, fi_addr_t peer,
               uint64_t address, uint64_t key, fi_datatype datatype, fi_op operation,
               void* context) {
  return post_vectors(handle, AtomicKind::fetch, {runs, descriptors, count}, {},
                      {results, result_descriptors, result_count}, peer, address, key, datatype,
                      operation, context);
}

ssize_t compare(fid_ep* handle, const void* buffer, size_t count, void* descriptor,
                const void* comparand, void* comparand_descriptor, void* result,
                void* result_descriptor, fi_addr_t peer, uint64_t address, uint64_t key,
                fi_datatype datatype, fi_op operation, void* context) {
  return post_singles(handle, AtomicKind::compare, {buffer, comparand, result},
                      {descriptor, comparand_descriptor, result_descriptor}, peer,
                      {address, count, key}, datatype, operation, context, default_flags(handle));
}

ssize_t comparev(fid_ep* handle, const fi_ioc* runs, void** descriptors, size_t count,
                 const fi_ioc* comparands, void** comparand_descriptors, size_t comparand_count,
                 fi_ioc* results, void** result_descriptors, size_t result_count, fi_addr_t peer,
                 uint64_t address, uint64_t key, fi_datatype datatype, fi_op operation,
                 void* context) {
  return post_vectors(handle, AtomicKind::compare, {runs, descriptors, count},
                      {comparands, comparand_descriptors, comparand_count},
                      {results, result_descriptors, result_count}, peer, address, key, datatype,
                      operation, context);
}

uint64_t message_flags(fid_ep* handle, uint64_t flags) {
  return flags | endpoint_of(handle).transmit.always;
}

ssize_t write_message(fid_ep* handle, const fi_msg_atomic* message, uint64_t flags) {
  return post(handle, {AtomicKind::write, *message, {}, {}, message_flags(handle, flags)});
}

ssize_t fetch_message(fid_ep* handle, const fi_msg_atomic* message, fi_ioc* results,
                      void** descriptors, size_t count, uint64_t flags) {
  return post(handle, {AtomicKind::fetch,
                       *message,
                       {},
                       {results, descriptors, count},
                       message_flags(handle, flags)});
}

ssize_t compare_message(fid_ep* handle, const fi_msg_atomic* message, const fi_ioc* comparands,
                        void** comparand_descriptors, size_t comparand_count, fi_ioc* results,
                        void** result_descriptors, size_t result_count, uint64_t flags) {
  return post(handle, {AtomicKind::compare,
                       *message,
                       {comparands, comparand_descriptors, comparand_count},
                       {results, result_descriptors, result_count},
                       message_flags(handle, flags)});
}

template <AtomicKind Kind>
int is_valid(fid_ep* /*endpoint*/, fi_datatype datatype, fi_op operation, size_t* count) {
  const size_t limit = max_elements(Kind, datatype, operation);
  if (count != nullptr) *count = limit;
  return limit != 0 ? 0 : -FI_EOPNOTSUPP;
}

}  // namespace

int query_atomic(fid_domain* /*domain*/, fi_datatype datatype, fi_op operation,
                 fi_atomic_attr* attr, uint64_t flags) {
  if (flags & FI_TAGGED) return -FI_EOPNOTSUPP;
  if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC) return -FI_EBADFLAGS;
  AtomicKind kind = AtomicKind::write;
  if (flags == FI_FETCH_ATOMIC) kind = AtomicKind::fetch;
  if (flags == FI_COMPARE_ATOMIC) kind = AtomicKind::compare;
  const size_t limit = max_elements(kind, datatype, operation);
  if (limit == 0) return -FI_EOPNOTSUPP;
  if (attr != nullptr) *attr = {limit, rdm::element_size(datatype, operation)};
  return 0;
}

constinit fi_ops_atomic atomic_ops{sizeof(fi_ops_atomic),
                                   kNoThrow<write>,
                                   kNoThrow<writev>,
                                   kNoThrow<write_message>,
                                   kNoThrow<inject>,
                                   kNoThrow<fetch>,
                                   kNoThrow<fetchv>,
                                   kNoThrow<fetch_message>,
                                   kNoThrow<compare>,
                                   kNoThrow<comparev>,
                                   kNoThrow<compare_message>,
                                   is_valid<AtomicKind::write>,
                                   is_valid<AtomicKind::fetch>,
                                   is_valid<AtomicKind::compare>};

}  // namespace xe::fi
