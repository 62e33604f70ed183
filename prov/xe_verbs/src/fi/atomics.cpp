// fi_atomic. A whole operation travels in one packet, so its operands are copied before the call
// returns.
#include "fi/posting.hpp"
#include "rdm/arithmetic.hpp"
#include "rdm/initiator.hpp"

namespace xe::fi {
namespace {

enum class Form { plain, fetch, compare };

struct Elements {
  const fi_ioc* runs = nullptr;
  void** descriptors = nullptr;
  size_t count = 0;
};

struct Call {
  Form form;
  const fi_msg_atomic& message;
  Elements comparands;
  Elements results;
  uint64_t flags;
};

// The most elements in one call; zero if the operation is not defined in this form.
size_t most_elements(Form form, fi_datatype datatype, fi_op operation) {
  const size_t size = rdm::element_size(datatype, operation);
  if (size == 0 || rdm::compares(operation) != (form == Form::compare) ||
      (form == Form::plain && operation == FI_ATOMIC_READ)) {
    return 0;
  }
  return wire::kEagerLimit / size / (form == Form::compare ? 2 : 1);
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
  return endpoint.domain->commons.regions.query_pointer({ranges.data(), elements.count},
                                                        elements.descriptors);
}

Result<bool> start(Endpoint& endpoint, rdm::Peer& peer, const Call& call) {
  const fi_msg_atomic& message = call.message;
  const size_t most = most_elements(call.form, message.datatype, message.op);
  if (most == 0) return fail(FI_EOPNOTSUPP, "this atomic is not defined for its datatype");
  if (message.rma_iov_count != 1) return fail(FI_EINVAL, "an atomic takes one remote range");
  if (message.rma_iov->count > most) {
    return fail(FI_EMSGSIZE, "an atomic of {} elements is past the limit of {}",
                message.rma_iov->count, most);
  }
  const size_t element = rdm::element_size(message.datatype, message.op);
  const wire::Target target{message.rma_iov->addr, message.rma_iov->count * element,
                            message.rma_iov->key};
  const auto sized = [&](const Elements& elements) {
    auto memory = query_pointer(endpoint, elements, element);
    if (!memory || memory->size() == target.size) return memory;
    return decltype(memory)(fail(FI_EINVAL, "an atomic's buffers and target differ in length"));
  };

  const bool fetches = call.form != Form::plain;
  const wire::AtomicCall what{static_cast<uint16_t>(message.op),
                              static_cast<uint16_t>(message.datatype), fetches};
  std::array<std::byte, sizeof target + sizeof what + wire::kEagerLimit> packet;
  std::memcpy(packet.data(), &target, sizeof target);
  std::memcpy(packet.data() + sizeof target, &what, sizeof what);
  size_t size = sizeof target + sizeof what;
  const auto append = [&](const Elements& elements) {
    return sized(elements).and_then([&](const rdm::Memory& memory) {
      return memory.gather_now(packet.data() + std::exchange(size, size + memory.size()));
    });
  };
  Status gathered;
  if (message.op != FI_ATOMIC_READ)
    gathered = append({message.msg_iov, message.desc, message.iov_count});
  if (gathered && call.form == Form::compare) gathered = append(call.comparands);
  if (!gathered) return fail(gathered);
  auto results = fetches ? sized(call.results) : rdm::Memory();
  if (!results) return fail(results);

  const rdm::Outlets& outlets = peer.shop().outlets;
  const rdm::Ticket ticket{fetches ? &outlets.read : &outlets.write, message.context,
                           FI_ATOMIC | (fetches ? FI_READ : FI_WRITE), call.flags};
  const wire::Header header =
      header_for(wire::Type::atomic, 0, 0, message.data, call.flags & FI_REMOTE_CQ_DATA);
  return rdm::start_request(peer, ticket, header, {packet.data(), size}, std::move(*results));
}

ssize_t post(fid_ep* handle, const Call& call) {
  Endpoint& endpoint = endpoint_of(handle);
  const Domain::Lock lock(*endpoint.domain);
  return conclude_post(endpoint,
                       ready_peer(endpoint, call.message.addr).and_then([&](rdm::Peer* peer) {
                         return start(endpoint, *peer, call);
                       }));
}

// For the calls that give the target by its address alone.
ssize_t post_vectors(fid_ep* handle, Form form, Elements operands, Elements comparands,
                     Elements results, fi_addr_t peer, uint64_t address, uint64_t key,
                     fi_datatype datatype, fi_op operation, void* context,
                     std::optional<uint64_t> flags = {}) {
  fi_rma_ioc target{address, 0, key};
  const Elements& counted = form == Form::plain ? operands : results;
  for (const fi_ioc& run : std::span(counted.runs, counted.count)) target.count += run.count;
  const fi_msg_atomic message{operands.runs,  operands.descriptors,
                              operands.count, peer,
                              &target,        1,
                              datatype,       operation,
                              context,        0};
  return post(handle, {form, message, comparands, results,
                       flags.value_or(endpoint_of(handle).transmit.of_plain_calls())});
}

// One buffer, as a vector of one.
class Single {
 public:
  Single(const void* buffer, size_t count, void* descriptor)
      : run_{const_cast<void*>(buffer), count}, descriptor_(descriptor) {}
  Elements elements() { return {&run_, &descriptor_, 1}; }

 private:
  fi_ioc run_;
  void* descriptor_;
};

ssize_t write(fid_ep* handle, const void* buffer, size_t count, void* descriptor, fi_addr_t peer,
              uint64_t address, uint64_t key, fi_datatype datatype, fi_op operation,
              void* context) {
  return post_vectors(handle, Form::plain, Single(buffer, count, descriptor).elements(), {}, {},
                      peer, address, key, datatype, operation, context);
}

ssize_t inject(fid_ep* handle, const void* buffer, size_t count, fi_addr_t peer, uint64_t address,
               uint64_t key, fi_datatype datatype, fi_op operation) {
  return post_vectors(handle, Form::plain, Single(buffer, count, nullptr).elements(), {}, {}, peer,
                      address, key, datatype, operation, nullptr, kInjectCall);
}

ssize_t writev(fid_ep* handle, const fi_ioc* runs, void** descriptors, size_t count, fi_addr_t peer,
               uint64_t address, uint64_t key, fi_datatype datatype, fi_op operation,
               void* context) {
  return post_vectors(handle, Form::plain, {runs, descriptors, count}, {}, {}, peer, address, key,
                      datatype, operation, context);
}

ssize_t fetch(fid_ep* handle, const void* buffer, size_t count, void* descriptor, void* result,
              void* result_descriptor, fi_addr_t peer, uint64_t address, uint64_t key,
              fi_datatype datatype, fi_op operation, void* context) {
  return post_vectors(handle, Form::fetch, Single(buffer, count, descriptor).elements(), {},
                      Single(result, count, result_descriptor).elements(), peer, address, key,
                      datatype, operation, context);
}

ssize_t fetchv(fid_ep* handle, const fi_ioc* runs, void** descriptors, size_t count,
               fi_ioc* results, void** result_descriptors, size_t result_count, fi_addr_t peer,
               uint64_t address, uint64_t key, fi_datatype datatype, fi_op operation,
               void* context) {
  return post_vectors(handle, Form::fetch, {runs, descriptors, count}, {},
                      {results, result_descriptors, result_count}, peer, address, key, datatype,
                      operation, context);
}

ssize_t compare(fid_ep* handle, const void* buffer, size_t count, void* descriptor,
                const void* comparand, void* comparand_descriptor, void* result,
                void* result_descriptor, fi_addr_t peer, uint64_t address, uint64_t key,
                fi_datatype datatype, fi_op operation, void* context) {
  return post_vectors(handle, Form::compare, Single(buffer, count, descriptor).elements(),
                      Single(comparand, count, comparand_descriptor).elements(),
                      Single(result, count, result_descriptor).elements(), peer, address, key,
                      datatype, operation, context);
}

ssize_t comparev(fid_ep* handle, const fi_ioc* runs, void** descriptors, size_t count,
                 const fi_ioc* comparands, void** comparand_descriptors, size_t comparand_count,
                 fi_ioc* results, void** result_descriptors, size_t result_count, fi_addr_t peer,
                 uint64_t address, uint64_t key, fi_datatype datatype, fi_op operation,
                 void* context) {
  return post_vectors(handle, Form::compare, {runs, descriptors, count},
                      {comparands, comparand_descriptors, comparand_count},
                      {results, result_descriptors, result_count}, peer, address, key, datatype,
                      operation, context);
}

uint64_t message_flags(fid_ep* handle, uint64_t flags) {
  return flags | endpoint_of(handle).transmit.always;
}

ssize_t write_message(fid_ep* handle, const fi_msg_atomic* message, uint64_t flags) {
  return post(handle, {Form::plain, *message, {}, {}, message_flags(handle, flags)});
}

ssize_t fetch_message(fid_ep* handle, const fi_msg_atomic* message, fi_ioc* results,
                      void** descriptors, size_t count, uint64_t flags) {
  return post(
      handle,
      {Form::fetch, *message, {}, {results, descriptors, count}, message_flags(handle, flags)});
}

ssize_t compare_message(fid_ep* handle, const fi_msg_atomic* message, const fi_ioc* comparands,
                        void** comparand_descriptors, size_t comparand_count, fi_ioc* results,
                        void** result_descriptors, size_t result_count, uint64_t flags) {
  return post(handle, {Form::compare,
                       *message,
                       {comparands, comparand_descriptors, comparand_count},
                       {results, result_descriptors, result_count},
                       message_flags(handle, flags)});
}

template <Form OfForm>
int is_valid(fid_ep* /*endpoint*/, fi_datatype datatype, fi_op operation, size_t* count) {
  const size_t most = most_elements(OfForm, datatype, operation);
  if (count != nullptr) *count = most;
  return most != 0 ? 0 : -FI_EOPNOTSUPP;
}

}  // namespace

int query_atomic(fid_domain* /*domain*/, fi_datatype datatype, fi_op operation,
                 fi_atomic_attr* attr, uint64_t flags) {
  if (flags & FI_TAGGED) return -FI_EOPNOTSUPP;
  if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC) return -FI_EBADFLAGS;
  Form form = Form::plain;
  if (flags == FI_FETCH_ATOMIC) form = Form::fetch;
  if (flags == FI_COMPARE_ATOMIC) form = Form::compare;
  const size_t most = most_elements(form, datatype, operation);
  if (most == 0) return -FI_EOPNOTSUPP;
  if (attr != nullptr) *attr = {most, rdm::element_size(datatype, operation)};
  return 0;
}

constinit fi_ops_atomic atomic_ops{
    sizeof(fi_ops_atomic),   kGuarded<write>,           kGuarded<writev>,
    kGuarded<write_message>, kGuarded<inject>,          kGuarded<fetch>,
    kGuarded<fetchv>,        kGuarded<fetch_message>,   kGuarded<compare>,
    kGuarded<comparev>,      kGuarded<compare_message>, is_valid<Form::plain>,
    is_valid<Form::fetch>,   is_valid<Form::compare>};

}  // namespace xe::fi
