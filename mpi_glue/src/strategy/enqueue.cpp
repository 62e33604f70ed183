#include "strategy/enqueue.hpp"

#include <algorithm>

#include "data/reduction.hpp"
#include "request/tracker.hpp"
#include "strategy/group.hpp"
#include "strategy/reductions.hpp"
#include "strategy/staging.hpp"
#include "strategy/streams.hpp"

#if XE_STREAMS

namespace xe::glue {
namespace {

// The driver moves shared USM to the GPU when a kernel is appended, and not when it runs. So the
// CPU must not touch it between two enqueued commands.
bool is_shared_usm(const Data& data) {
  return data.bytes() != 0 && data.device() == nullptr &&
         classify(data.begin()).kind == FI_XE_VERBS_SHARED_USM;
}

// A buffer that kernels in the list pack and unpack, since the engine cannot.
struct PackedInList {
  PackedInList(GpuQueue& queue, const Data& whole)
      : data(whole),
        packed(
            scratch_on(data.device() != nullptr ? data.device() : queue.device(), data.bytes())) {
    const kernels::Layout& layout = data.shape().layout();
    queue.append_kernels([&](Work&) {
      require(layout.pack(packed.device, data.base(), data.count(), packed.address));
    });
    queue.keep(std::make_shared<PackedInList>(*this));
  }

  // The length of a message is not known yet. What it leaves of `packed` is the buffer's old data.
  void unpack() const {
    require(data.shape().layout().unpack(packed.device, packed.address, packed.size, data.base()));
  }

  Data data;
  Scratch packed;
};

// An operation from its start in the list to the wait for it.
struct Enqueued {
  void wait(MPI_Status* status) const {
    const auto ended = [own = *this, status] {
      if (status != MPI_STATUS_IGNORE) own.fill(*status);
    };
    queue->wait(call, task, ended, [&](Work&) {
      if (output) output->unpack();
    });
  }

  // The engine must not call MPI, so this writes the count in the form of MPICH's ABI.
  void fill(MPI_Status& status) const {
    const uint64_t bytes = task->result() ? task->last_received_size() : 0;
    status.count_lo = int(bytes);
    status.count_hi_and_cancelled = int(bytes >> 32 << 1);
    status.MPI_SOURCE = source;
    status.MPI_TAG = tag;
    status.MPI_ERROR = MPI_SUCCESS;
    if (task->result()) return;
    status.MPI_ERROR = task->result().error().code == FI_ETRUNC ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER;
  }

  const char* call;
  GpuQueue* queue;
  std::shared_ptr<Executor> task;
  std::optional<PackedInList> output{};
  int source = MPI_ANY_SOURCE;
  int tag = MPI_ANY_TAG;
};

// Only MPIX_Wait_enqueue can complete the request, since that puts the wait into the list.
MPI_Request request_for(const Site& site, const Enqueued& enqueued,
                        std::shared_ptr<GpuQueue> queue) {
  const auto operation = std::make_shared<Operation>(site);
  operation->kept.push_back(std::move(queue));
  operation->enqueue_wait = [enqueued](MPI_Status* status) { enqueued.wait(status); };
  operation->after.emplace_back([](Operation& misused) {
    std::exchange(misused.enqueue_wait, nullptr)(MPI_STATUS_IGNORE);
    refuse(EBADR, "only MPIX_Wait_enqueue and MPIX_Waitall_enqueue complete this request");
  });
  operation->active = true;
  return track(operation);
}

Team& team_for(MPI_Comm comm) {
  Team* team = team_of(comm);
  if (team == nullptr) refuse(FI_EOPNOTSUPP, "a rank of the communicator does not use xe_verbs");
  return *team;
}

void check_message(const StreamComm& stream, const Buffer& buffer, int peer, int tag) {
  if (!buffer.plausible_message()) refuse(FI_EINVAL, "the buffer, count or datatype is invalid");
  if (peer == MPI_PROC_NULL) return;
  if (peer == MPI_ANY_SOURCE || tag == MPI_ANY_TAG) {
    refuse(FI_EOPNOTSUPP, "an enqueued message needs a rank and a tag, and takes no wildcard");
  }
  if (peer < 0 || peer >= std::ssize(stream.rank_has_queue)) {
    refuse(FI_EINVAL, "the communicator has no rank {}", peer);
  }
  if (tag < 0) refuse(FI_EINVAL, "the tag {} is negative", tag);
  if (stream.rank_has_queue[peer] == 0) {
    refuse(FI_EOPNOTSUPP, "rank {} has no stream, and only an enqueued call matches this one",
           peer);
  }
}

// The engine packs the rest, with the CPU or a copy engine.
bool needs_kernel(const Data& data) {
  if (data.device() == nullptr) return is_shared_usm(data);
  return !data.has_no_gaps() && !data.is_scattered();
}

void add_message(Schedule& schedule, const Data& data, int peer, Direction direction) {
  const bool sends = direction == Direction::pack;
  const bool contiguous = data.is_contiguous();
  const Span bytes = contiguous ? data.span() : schedule.scratch(data.device(), data.bytes());
  if (sends && !contiguous) {
    schedule.transfer(data, bytes, direction);
    schedule.fence();
  }
  Message message = sends ? Message::send(peer, bytes) : Message::receive(peer, bytes);
  message.may_be_short = true;
  schedule.add(message);
  if (sends || contiguous) return;
  schedule.fence();
  schedule.call([=](Task& task) {
    const Span received = bytes.part({0, task.last_received_size()});
    task.unless_failed([&] { start_transfer(task.work(), data, received, direction); });
    return true;
  });
}

void plan_message(Enqueued& enqueued, Team& team, Data data, int peer, int tag,
                  Direction direction) {
  const bool sends = direction == Direction::pack;
  std::optional<PackedInList> in_list;
  if (needs_kernel(data)) {
    in_list.emplace(*enqueued.queue, data);
    data = Data(in_list->packed.address, MPI_Count(in_list->packed.size), MPI_BYTE);
  }
  // Partitioned messages are numbered by their tags, so these take the negative ones.
  enqueued.task = std::make_shared<Executor>(team.roster(), team.next_message(peer, ~tag, sends));
  add_message(enqueued.task->schedule, data, peer, direction);
  if (sends && in_list) enqueued.task->schedule.keep(*in_list);
  if (!sends) enqueued.output = in_list;
}

int enqueue_message(const Site& site, Form form, const Buffer& buffer, int peer, int tag,
                    MPI_Comm comm, Direction direction, LibraryStep library) {
  return guarded(site, [&] {
    const auto stream = stream_of(comm);
    if (!stream) {
      refuse_device(buffer.address.get(), buffer.count[0], buffer.type);
      return library();
    }
    MPI_Status* status = form.status != nullptr ? *form.status : MPI_STATUS_IGNORE;
    if (status == nullptr || (form.request != nullptr && *form.request == nullptr)) {
      refuse(FI_EINVAL, "the status or the request is a null pointer");
    }
    check_message(*stream, buffer, peer, tag);

    Enqueued enqueued{site.call, stream->queue.get(), nullptr};
    if (peer == MPI_PROC_NULL) {
      enqueued.task = std::make_shared<Executor>(nullptr, 0);
      enqueued.source = MPI_PROC_NULL;
    } else {
      plan_message(enqueued, team_for(comm), buffer.message(), peer, tag, direction);
      enqueued.source = peer;
      enqueued.tag = tag;
    }
    stream->queue->start(enqueued.task);
    if (form.request != nullptr) {
      **form.request = request_for(site, enqueued, stream->queue);
    } else {
      enqueued.wait(status);
    }
    return MPI_SUCCESS;
  });
}

// Replaces a reduction's buffer in shared USM by a copy on the device.
std::optional<PackedInList> off_shared_usm(GpuQueue& queue, const Buffer& buffer) {
  if (buffer.address.get() == MPI_IN_PLACE || !buffer.plausible()) return std::nullopt;
  const Data data = buffer.data();
  if (!is_shared_usm(data)) return std::nullopt;
  if (!data.has_no_gaps()) refuse(FI_EOPNOTSUPP, "a padded pair type cannot be in shared USM");
  const PackedInList copy(queue, data);
  buffer.address.set(copy.packed.address);
  return copy;
}

}  // namespace

int enqueue_send(const Site& site, Form form, const Buffer& buffer, int peer, int tag,
                 MPI_Comm comm, LibraryStep library) {
  return enqueue_message(site, form, buffer, peer, tag, comm, Direction::pack, library);
}

int enqueue_receive(const Site& site, Form form, const Buffer& buffer, int peer, int tag,
                    MPI_Comm comm, LibraryStep library) {
  return enqueue_message(site, form, buffer, peer, tag, comm, Direction::unpack, library);
}

int enqueue_allreduce(const Site& site, const Reduced& arguments, MPI_Comm comm,
                      LibraryStep library) {
  return guarded(site, [&] {
    const Buffer input{arguments.input, arguments.counts, arguments.type};
    const Buffer output{arguments.output, arguments.counts, arguments.type};
    const auto stream = stream_of(comm);
    if (!stream) {
      for (const Buffer& one : {input, output}) {
        refuse_device(one.address.get(), one.count[0], one.type);
      }
      return library();
    }
    if (!input.plausible() || !output.plausible() || output.address.get() == MPI_IN_PLACE) {
      refuse(FI_EINVAL, "a buffer, the count or the datatype is invalid");
    }
    if (!reduction_of(arguments.op, arguments.type)) {
      refuse(EDOM,
             "only a predefined operation on a predefined type, and not on long double, can "
             "be enqueued");
    }
    if (!Group(comm).has_engine()) {
      refuse(FI_EOPNOTSUPP, "XE_MPI_GLUE_ALGORITHM=mpi, or a rank without xe_verbs, rules it out");
    }

    Enqueued enqueued{site.call, stream->queue.get(), nullptr};
    const auto input_copy = off_shared_usm(*stream->queue, input);
    enqueued.output = off_shared_usm(*stream->queue, output);
    MPI_Request* no_request = nullptr;
    Call call(site, nonblocking(no_request), library);
    allreduce(call, arguments, comm);
    enqueued.task = std::dynamic_pointer_cast<Executor>(call.operation().task);
    if (!enqueued.task) refuse(FI_EINVAL, "the arguments are invalid");
    if (input_copy) enqueued.task->schedule.keep(*input_copy);
    stream->queue->start(enqueued.task);
    enqueued.wait(MPI_STATUS_IGNORE);
    return MPI_SUCCESS;
  });
}

int enqueue_waits(const Site& site, int count, MPI_Request* requests, MPI_Status* statuses,
                  LibraryStep library) {
  if (count < 0 || requests == nullptr || statuses == nullptr) return library();
  return guarded(site, [&] {
    const std::span handles(requests, size_t(count));
    const auto ours = operations_of(handles);
    const size_t given = handles.size() - std::ranges::count(handles, MPI_REQUEST_NULL);
    if (ours.empty() && given != 0) return library();
    const auto is_enqueued = [](const Tracked& one) { return bool(one.operation->enqueue_wait); };
    if (ours.size() != given || !std::ranges::all_of(ours, is_enqueued)) {
      refuse(EBADR, "a request does not come from an enqueue call on a Level Zero stream");
    }
    for (int i = 0; i < count; ++i) {
      MPI_Status* status = statuses != MPI_STATUSES_IGNORE ? &statuses[i] : MPI_STATUS_IGNORE;
      if (const Operation* operation = operation_of(requests[i])) {
        operation->enqueue_wait(status);
        untrack(requests[i]);
      } else {
        require(PMPI_Wait(&requests[i], status));
      }
    }
    return MPI_SUCCESS;
  });
}

}  // namespace xe::glue

#endif
