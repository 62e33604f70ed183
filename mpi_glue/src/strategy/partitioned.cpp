#include "strategy/partitioned.hpp"

#include "data/scratch.hpp"
#include "engine/partitions.hpp"
#include "request/tracker.hpp"
#include "runtime/settings.hpp"

namespace xe::glue {
namespace {

// A task with the application's buffer. The thread that marks a partition or asks for it does any
// packing, so the engine sees only bytes.
template <class Base>
struct WithBuffer : Base {
  WithBuffer(const PartitionedTask::Setup& setup, Data whole, Scratch memory)
      : Base(setup), data(std::move(whole)), packed(std::move(memory)) {}

  // Nothing moves if the buffer is its own packed form.
  void transfer(int low, int high, size_t limit, Direction direction) const {
    const MPI_Count each = data.count() / this->partitions();
    const Data part = data.elements(low * each, (high - low + 1) * each);
    const Span bytes = packed.part(this->range_of(low, high).overlap({0, limit}));
    if (!packed.owner) return;
    direction == Direction::pack ? pack(part, bytes) : unpack(bytes, part);
  }

  Data data;
  Scratch packed;
};

using Sender = WithBuffer<PartitionedSend>;

struct Receiver final : WithBuffer<PartitionedReceive> {
  using WithBuffer::WithBuffer;

  // The application may change a partition once it has arrived, so each is unpacked only once.
  void deliver(int partition) {
    const std::lock_guard lock(mutex);
    if (delivered[partition]) return;
    transfer(partition, partition, is_done() ? bytes_received() : packed.size, Direction::unpack);
    delivered[partition] = true;
  }

  std::mutex mutex;
  std::vector<bool> delivered;
};

// Null if the call is left to MPI.
template <class End>
End* plan(Call& call, const Buffer& partition, int partitions, int peer, int tag, MPI_Comm comm) {
  if (comm == MPI_COMM_NULL || partitions < 0 || peer < 0 || tag < 0) return nullptr;
  if (partitions > 0 && !partition.plausible_message()) return nullptr;
  const Data first = partitions > 0 ? partition.message() : Data(nullptr, 0, MPI_BYTE);
  const Data data = first.elements(0, first.count() * partitions);
  Team* team = team_of(comm);
  if (team == nullptr && data.device() != nullptr) {
    require(direct_path());
    refuse(FI_EOPNOTSUPP, "device memory cannot be partitioned on this communicator");
  }
  if (team == nullptr || !team->roster()->has_gpu) return nullptr;
  const Roster& roster = *team->roster();
  const int first_peer = roster.remote_size() != 0 ? roster.topology.size() : 0;
  if (peer >= std::ssize(roster.addresses) - first_peer) return nullptr;

  const Scratch packed = data.is_contiguous() ? Scratch{data.span(), nullptr}
                                              : scratch_on(data.device(), data.bytes());
  const uint64_t id = team->next_message(peer, tag, std::is_same_v<End, Sender>);
  const auto end = std::make_shared<End>(
      PartitionedTask::Setup{team->roster(), id, first_peer + peer, packed, partitions}, data,
      packed);
  call.operation().task = end;
  return end.get();
}

// Runs `body` on the request's end, if the request is the glue's.
template <class End>
int with_end(const Site& site, MPI_Request request, LibraryStep library,
             FunctionRef<void(End&, bool active)> body) {
  Operation* operation = operation_of(request);
  if (operation == nullptr) return library();
  return guarded({site.call, operation->site.owner}, [&] {
    auto* end = dynamic_cast<End*>(operation->task.get());
    if (end == nullptr) refuse(EBADR, "the request is not a partitioned one in this direction");
    body(*end, operation->active);
    return MPI_SUCCESS;
  });
}

void check_range(const PartitionedTask& task, int low, int high) {
  if (low >= 0 && low <= high && high < task.partitions()) return;
  refuse(FI_EINVAL, "partitions {} to {} are not among the {} of the request", low, high,
         task.partitions());
}

void send_ready(Sender& sender, bool active, int low, int high) {
  if (!active) refuse(EBADR, "the request has not been started");
  check_range(sender, low, high);
  sender.send(low, high, attempt([&] { sender.transfer(low, high, SIZE_MAX, Direction::pack); }));
}

}  // namespace

void send_partitions(Call& call, const Buffer& partition, int partitions, int peer, int tag,
                     MPI_Comm comm) {
  plan<Sender>(call, partition, partitions, peer, tag, comm);
}

void receive_partitions(Call& call, const Buffer& partition, int partitions, int peer, int tag,
                        MPI_Comm comm) {
  auto* receiver = plan<Receiver>(call, partition, partitions, peer, tag, comm);
  if (receiver == nullptr) return;
  call.before([=] { receiver->delivered.assign(partitions, false); });
  call.operation().after.emplace_back([=](Operation& operation) {
    operation.status.MPI_SOURCE = peer;
    operation.status.MPI_TAG = tag;
    require(PMPI_Status_set_elements_x(&operation.status, MPI_BYTE, receiver->bytes_received()));
    for (int i = 0; i < partitions && operation.succeeded(); ++i) receiver->deliver(i);
  });
}

int mark_ready(const Site& site, MPI_Request request, int low, int high, LibraryStep library) {
  return with_end<Sender>(site, request, library, [&](Sender& sender, bool active) {
    send_ready(sender, active, low, high);
  });
}

int mark_list_ready(const Site& site, MPI_Request request, int length, const int* partitions,
                    LibraryStep library) {
  return with_end<Sender>(site, request, library, [&](Sender& sender, bool active) {
    if (length < 0 || (length > 0 && partitions == nullptr)) {
      refuse(FI_EINVAL, "there is no list of {} partitions", length);
    }
    for (int i = 0; i < length; ++i) send_ready(sender, active, partitions[i], partitions[i]);
  });
}

int test_arrival(const Site& site, MPI_Request request, int partition, int* flag,
                 LibraryStep library) {
  return with_end<Receiver>(site, request, library, [&](Receiver& receiver, bool active) {
    if (flag == nullptr) refuse(FI_EINVAL, "the flag is null");
    check_range(receiver, partition, partition);
    if (active) receiver.test();
    *flag = !active || receiver.has_arrived(partition) ? 1 : 0;
    if (active && *flag != 0) receiver.deliver(partition);
  });
}

}  // namespace xe::glue
