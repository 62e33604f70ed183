#include "strategy/messages.hpp"

#include <unordered_map>

#include "data/scratch.hpp"
#include "request/tracker.hpp"
#include "runtime/lifetime.hpp"
#include "strategy/direct.hpp"
#include "strategy/self.hpp"

namespace xe::glue {
namespace {

// MPICH's own MPI_Isendrecv leaves its status empty, and the replacing forms copy with the CPU.
void post_both(Operation& operation, const Addressed& out, const Addressed& in, MPI_Comm comm) {
  require(XE_LARGE_FORM(PMPI_Irecv)(offset_by(in.buffer.address.get(), 0), in.buffer.count[0],
                                    in.buffer.type, in.peer, in.tag, comm, &operation.request));
  const int code =
      XE_LARGE_FORM(PMPI_Isend)(out.buffer.address.get(), out.buffer.count[0], out.buffer.type,
                                out.peer, out.tag, comm, &operation.send_request);
  if (code == MPI_SUCCESS) return;
  PMPI_Cancel(&operation.request);
  PMPI_Wait(&operation.request, MPI_STATUS_IGNORE);
  require(code);
}

struct StandIns {
  struct Entry {
    Scratch memory;
    const void* original;
  };
  std::mutex mutex;
  std::unordered_map<const void*, Entry> entries;
};

}  // namespace

void send(Call& call, const Buffer& buffer, int peer, int tag, MPI_Comm comm) {
  if (peer == MPI_PROC_NULL || !buffer.plausible_message()) return;
  if (is_self(peer, comm)) return send_to_self(call, buffer, tag, comm);
  send_directly(call, buffer);
}

// The copy is made on the device and sent from there; MPI is left with a send to nobody.
void send_buffered(Call& call, const Buffer& buffer, int& peer, int tag, MPI_Comm comm) {
  if (is_self(peer, comm)) return send(call, buffer, peer, tag, comm);
  if (peer == MPI_PROC_NULL || !buffer.on_device()) return;
  call.before([=, data = buffer.data(), site = call.site()] {
    const Scratch packed = scratch_on(data.device(), data.bytes());
    pack(data, packed);
    const auto sending = std::make_shared<Operation>(site);
    sending->buffered = true;
    sending->kept.push_back(packed.owner);
    const ByteCount bytes(*sending, data.bytes());
    require(sending->start([&] {
      return PMPI_Isend(packed.address, bytes.count, bytes.type, peer, tag, comm,
                        &sending->request);
    }));
    detach(sending);
  });
  peer = MPI_PROC_NULL;
  buffer.count.set(0);
}

void receive(Call& call, const Buffer& buffer, int peer, int tag, MPI_Comm comm) {
  if (peer == MPI_PROC_NULL || !buffer.plausible_message()) return;
  if (!may_be_self(peer, comm)) return receive_directly(call, buffer);
  const Data data = buffer.message();
  receive_directly(call, buffer);
  receive_from_self(call, data, tag, comm);
}

int receive_blocking(const Site& site, const Buffer& buffer, int peer, int tag, MPI_Comm comm,
                     MPI_Status*& status, LibraryStep library) {
  if (peer == MPI_ANY_SOURCE && passes_unplanned(buffer.type)) {
    return receive_from_anyone(site, buffer, comm, status, library);
  }
  const auto plan = [&](Call& call) { receive(call, buffer, peer, tag, comm); };
  return run(site, blocking(status), plan, library);
}

void receive_matched(Call& call, const Buffer& buffer, const MPI_Message* message) {
  if (message == nullptr || *message == MPI_MESSAGE_NO_PROC || !buffer.plausible_message()) return;
  if (receive_matched_from_self(call, buffer, *message)) return buffer.count.set(0);
  // Over libfabric, Open MPI 4.1 never unpacks a matched message, even into host memory.
  if (!kMpich && buffer.plausible() && !is_plain(buffer.type) && !buffer.on_device()) {
    return receive_as_bytes(call, buffer);
  }
  receive_directly(call, buffer);
}

void send_and_receive(Call& call, const Addressed& out, const Addressed& in, MPI_Comm comm) {
  send(call, out.buffer, out.peer, out.tag, comm);
  receive(call, in.buffer, in.peer, in.tag, comm);
  if (call.has_steps() && !call.is_blocking()) {
    call.post_instead([=](Operation& operation) { post_both(operation, out, in, comm); });
  }
}

void send_and_replace(Call& call, const Addressed& out, int source, int tag, MPI_Comm comm) {
  const Buffer& buffer = out.buffer;
  if (!buffer.plausible_message() || comm == MPI_COMM_NULL) return;
  if (!buffer.on_device() && !is_self(out.peer, comm) && !may_be_self(source, comm)) return;

  const Data data = buffer.message();
  const Scratch packed = scratch_on(data.device(), data.bytes());
  call.before([=] { pack(data, packed); });

  struct Parameters {
    const void* address;
    int count;
    MPI_Datatype type;
  };
  const ByteCount bytes(call.operation(), data.bytes());
  const auto own =
      std::make_shared<Parameters>(Parameters{packed.address, bytes.count, bytes.type});
  call.keep(own);
  const Addressed copy{{own->address, own->count, own->type}, out.peer, out.tag};
  const Addressed in{buffer, source, tag};
  send_and_receive(call, copy, in, comm);
  call.post_instead([=](Operation& operation) { post_both(operation, copy, in, comm); });
}

void attach_buffer(Call& call, Address buffer, MPI_Count size) {
  if (!on_device(buffer.get(), size, MPI_BYTE)) return;
  const StandIns::Entry entry{scratch_on(nullptr, size), buffer.get()};
  buffer.set(entry.memory.address);
  call.after([entry](auto&) {
    auto& stand_ins = process_wide<StandIns>();
    const std::lock_guard lock(stand_ins.mutex);
    stand_ins.entries[entry.memory.address] = entry;
  });
}

void detach_buffer(Call& call, void* buffer, MPI_Comm comm) {
  drain_detached(
      [&](const Operation& operation) {
        return operation.buffered &&
               (comm == MPI_COMM_NULL || operation.site.owner == Owner::of_comm(comm));
      },
      Unmatched::keep);
  call.after([address = static_cast<const void**>(buffer)](auto&) {
    auto& stand_ins = process_wide<StandIns>();
    const std::lock_guard lock(stand_ins.mutex);
    if (const auto node = stand_ins.entries.extract(*address)) *address = node.mapped().original;
  });
}

void finish_detached(Call& /*call*/, MPI_Comm comm) {
  drain_detached(
      [&](const Operation& operation) { return operation.site.owner == Owner::of_comm(comm); },
      Unmatched::keep);
}

}  // namespace xe::glue
