// Point-to-point steps.
#include <array>

#include "step.hpp"

namespace test {
namespace {

// Each rank sends to the one so many after it, which may be itself.
struct Ring {
  explicit Ring(Step& step) : comm(step.intra()) {
    const int size = ranks_in(comm);
    const int shift = step.below(4);
    to = (rank_in(comm) + shift) % size;
    from = (rank_in(comm) + 4 * size - shift) % size;
    source = step.one_in(2) ? MPI_ANY_SOURCE : from;
    tag = step.one_in(3) ? MPI_ANY_TAG : kTag;
    step.note(shift);
  }
  // Keeps the next step's messages from this one's wildcards.
  ~Ring() { MPI_Barrier(MPI_COMM_WORLD); }

  static constexpr int kTag = 7;
  MPI_Comm comm;
  int to;
  int from;
  int source;
  int tag;
};

struct Transfer {
  explicit Transfer(Step& step)
      : types(step.pairing()),
        room(types.in_count + step.below(2)),
        out(step.buffer(types.out_count, types.out.handle)),
        in(step.buffer(room, types.in.handle)) {}

  Pairing types;
  int room;
  void* out;
  void* in;
};

void receive_after_probe(Step& step, const Ring& ring, const Transfer& transfer) {
  MPI_Status status;
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Datatype type = transfer.types.in.handle;
  const int way = step.below(4);
  if (way == 0) MPI_Probe(ring.source, ring.tag, ring.comm, &status);
  if (way == 1) MPI_Mprobe(ring.source, ring.tag, ring.comm, &message, &status);
  for (int found = 0; way >= 2 && found == 0;) {
    if (way == 2) MPI_Iprobe(ring.source, ring.tag, ring.comm, &found, &status);
    if (way == 3) MPI_Improbe(ring.source, ring.tag, ring.comm, &found, &message, &status);
  }
  int count = 0;
  MPI_Get_count(&status, type, &count);
  step.note(count);
  if (way == 1) {
    MPI_Mrecv(transfer.in, transfer.room, type, &message, &status);
  } else if (way == 3) {
    std::vector<MPI_Request> request(1);
    MPI_Imrecv(transfer.in, transfer.room, type, &message, request.data());
    status = step.complete(request)[0];
  } else {
    MPI_Recv(transfer.in, transfer.room, type, ring.source, ring.tag, ring.comm, &status);
  }
  step.note(status, step.plain().handle);
}

// Room for two rounds of buffered sends.
class AttachedBuffer {
 public:
  AttachedBuffer(Step& step, const std::deque<Transfer>& transfers) {
    for (const Transfer& transfer : transfers) {
      size_ +=
          2 * (transfer.types.out_count * transfer.types.out.elements * 8 + MPI_BSEND_OVERHEAD);
    }
    address_ = step.buffer(size_, MPI_BYTE);
    step.ignore(address_);
    MPI_Buffer_attach(address_, size_);
  }

  void detach() const {
    void* address = nullptr;
    int size = 0;
    MPI_Buffer_detach(static_cast<void*>(&address), &size);
    EXPECT(address == address_);
  }

 private:
  void* address_;
  int size_ = 0;
};

}  // namespace

void exchange_messages(Step& step) {
  enum Form { kBlocking, kImmediate, kPersistent, kProbed };
  const auto form = Form(step.below(4));
  int mode = step.below(form == kProbed ? 3 : 4);
  // Over libfabric, Open MPI 4.1 never acknowledges a synchronous send that a matched probe takes.
  if (!kMpich && form == kProbed && mode == 1) mode = 0;
  // Stock Open MPI 4.1 sends wrong data when a buffered request starts again.
  if (!kMpich && form == kPersistent && mode == 2) mode = 0;
  step.describe("messages");
  step.note(form);
  step.note(mode);
  const Ring ring(step);
  std::deque<Transfer> transfers;
  for (int i = step.below(3); i >= 0; --i) transfers.emplace_back(step);
  const AttachedBuffer attached(step, transfers);

  std::vector<MPI_Request> receives;
  std::vector<MPI_Request> sends;
  for (const Transfer& one : transfers) {
    if (form == kProbed) break;
    (form == kPersistent ? MPI_Recv_init : MPI_Irecv)(one.in, one.room, one.types.in.handle,
                                                      ring.source, ring.tag, ring.comm,
                                                      &receives.emplace_back());
  }
  if (form != kPersistent) MPI_Barrier(ring.comm);  // For the ready mode.
  for (const Transfer& one : transfers) {
    const std::array blocking{MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    const std::array immediate{MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
    const std::array persistent{MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
    const Pairing& types = one.types;
    if (form == kBlocking) {
      blocking[mode](one.out, types.out_count, types.out.handle, ring.to, Ring::kTag, ring.comm);
    } else {
      (form == kPersistent ? persistent : immediate)[mode](one.out, types.out_count,
                                                           types.out.handle, ring.to, Ring::kTag,
                                                           ring.comm, &sends.emplace_back());
    }
  }
  for (const Transfer& one : transfers) {
    if (form == kProbed) receive_after_probe(step, ring, one);
  }

  std::vector<MPI_Request> all = receives;
  all.insert(all.end(), sends.begin(), sends.end());
  for (int round = 0; round < (form == kPersistent ? 2 : 1); ++round) {
    if (form == kPersistent) {
      step.refill();
      for (MPI_Request& request : receives) MPI_Start(&request);
      MPI_Barrier(ring.comm);
      for (MPI_Request& request : sends) MPI_Startall(1, &request);
    }
    const auto statuses = step.complete(all);
    for (size_t i = 0; i < receives.size(); ++i) step.note(statuses[i], step.plain().handle);
  }
  for (MPI_Request& request : all) {
    if (form == kPersistent) MPI_Request_free(&request);
    EXPECT(request == MPI_REQUEST_NULL);
  }
  attached.detach();
}

void send_and_receive(Step& step) {
  const int way = step.below(MPI_VERSION >= 4 ? 4 : 2);
  step.describe("sendrecv");
  step.note(way);
  Ring ring(step);
  const Transfer one(step);
  const Pairing& types = one.types;
  MPI_Status status;
  if (way == 0) {
    MPI_Sendrecv(one.out, types.out_count, types.out.handle, ring.to, Ring::kTag, one.in, one.room,
                 types.in.handle, ring.source, ring.tag, ring.comm, &status);
  } else if (way == 1) {
    MPI_Sendrecv_replace(one.in, types.in_count, types.in.handle, ring.to, Ring::kTag, ring.source,
                         ring.tag, ring.comm, &status);
  }
  if (way < 2) return step.note(status, step.plain().handle);
#if MPI_VERSION >= 4
  // Stock MPICH gives these no status, and takes no wildcards.
  MPI_Request request = MPI_REQUEST_NULL;
  if (way == 2) {
    MPI_Isendrecv(one.out, types.out_count, types.out.handle, ring.to, Ring::kTag, one.in, one.room,
                  types.in.handle, ring.from, Ring::kTag, ring.comm, &request);
  } else {
    // It also garbles derived types here.
    MPI_Datatype type = step.plain().handle;
    MPI_Isendrecv_replace(step.buffer(types.in_count, type), types.in_count, type, ring.to,
                          Ring::kTag, ring.from, Ring::kTag, ring.comm, &request);
  }
  step.complete(request);
#endif
}

void send_partitions(Step& step) {
  step.describe("partitions");
#if MPI_VERSION >= 4
  const Ring ring(step);
  const Pairing types = step.pairing();
  const int parts = 1 + step.below(3);
  std::vector<MPI_Request> requests(2);
  MPI_Psend_init(step.buffer(parts * types.out_count, types.out.handle), parts, types.out_count,
                 types.out.handle, ring.to, 1, ring.comm, MPI_INFO_NULL, requests.data());
  MPI_Precv_init(step.buffer(parts * types.in_count, types.in.handle), parts, types.in_count,
                 types.in.handle, ring.from, 1, ring.comm, MPI_INFO_NULL, &requests[1]);
  for (int round = 0; round < 2; ++round) {
    MPI_Startall(2, requests.data());
    if (round == 0) MPI_Pready_range(0, parts - 1, requests[0]);
    for (int i = parts - 1; round == 1 && i >= 0; --i) MPI_Pready(i, requests[0]);
    for (int arrived = round; arrived == 0;) MPI_Parrived(requests[1], 0, &arrived);
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    step.refill();
  }
  for (MPI_Request& request : requests) MPI_Request_free(&request);
#endif
}

void provoke_errors(Step& step) {
  step.describe("errors");
  Ring ring(step);
  const Type type = step.any_type();
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(ring.comm, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  void* out = step.buffer(3, type.handle);
  void* in = step.buffer(3, type.handle);

  std::vector<MPI_Request> requests(2);
  MPI_Irecv(in, 3, type.handle, ring.source, 1, comm, requests.data());
  MPI_Cancel(requests.data());
  MPI_Status status;
  MPI_Wait(requests.data(), &status);
  int cancelled = 0;
  MPI_Test_cancelled(&status, &cancelled);
  step.note(cancelled);

  step.note(class_of(MPI_Send(out, 3, type.handle, ranks_in(comm), 1, comm)));
  step.note(class_of(MPI_Send(out, 3, type.handle, ring.to, -5, comm)));
  step.note(class_of(MPI_Send(out, -1, type.handle, ring.to, 1, comm)));
  step.note(class_of(MPI_Recv(in, 3, MPI_DATATYPE_NULL, ring.source, 1, comm, &status)));
  step.note(class_of(MPI_Bcast(in, 3, type.handle, ranks_in(comm), comm)));
  step.note(class_of(MPI_Allreduce(out, in, 3, type.handle, MPI_OP_NULL, comm)));
  MPI_Recv(in, 3, type.handle, MPI_PROC_NULL, 1, comm, &status);
  step.note(status, type.handle);

  void* small = step.buffer(2, type.handle);
  step.ignore(small);
  MPI_Irecv(small, 2, type.handle, ring.source, 2, comm, requests.data());
  MPI_Barrier(comm);  // Stock MPICH may overlook the truncation of a message that came first.
  MPI_Isend(out, 3, type.handle, ring.to, 2, comm, &requests[1]);
  const int truncated = class_of(MPI_Wait(requests.data(), &status));
  // Stock Open MPI overlooks it within a process.
  if (kMpich || ring.to != rank_in(comm)) step.note(truncated);
  MPI_Wait(&requests[1], MPI_STATUS_IGNORE);

  // A freed send still arrives, and no failed one has left anything behind.
  MPI_Isend(out, 3, type.handle, ring.to, 1, comm, requests.data());
  MPI_Request_free(requests.data());
  step.note(class_of(
      MPI_Recv(in, 3, type.handle, ring.source, ring.tag < 0 ? MPI_ANY_TAG : 1, comm, &status)));
  step.note(status, type.handle);
  MPI_Comm_free(&comm);
}

}  // namespace test
