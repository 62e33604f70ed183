#include "strategy/streams.hpp"

#include <xe_mpi_glue.h>

#include <algorithm>
#include <charconv>

#include "runtime/info.hpp"
#include "runtime/lifetime.hpp"
#include "runtime/nodes.hpp"
#include "runtime/settings.hpp"

namespace xe::glue {

#if XE_STREAMS

namespace {

// The handles count up from MPIX_STREAM_NULL, where MPICH has only invalid ones.
struct Streams {
  std::mutex mutex;
  std::map<MPIX_Stream, std::shared_ptr<GpuQueue>> queues;
};

std::shared_ptr<GpuQueue> queue_of(MPIX_Stream stream) {
  auto& [mutex, queues] = process_wide<Streams>();
  const std::lock_guard lock(mutex);
  const auto found = queues.find(stream);
  return found != queues.end() ? found->second : nullptr;
}

// MPIX_Info_set_hex writes two digits for each byte, and "[N]" for a run of N zeros.
void* handle_in(MPI_Info info, const char* key) {
  const std::string text = info_value(info, key).value_or("");
  const char* const end = text.data() + text.size();
  const char* next = text.data();
  std::string bytes;
  while (end - next >= 2) {
    const bool zeros = *next == '[';
    uint8_t number = 0;
    const auto [stop, error] = zeros ? std::from_chars(next + 1, end, number)
                                     : std::from_chars(next, next + 2, number, 16);
    if (error != std::errc() || (zeros ? *stop != ']' : stop != next + 2)) break;
    zeros ? bytes.append(number, '\0') : bytes.append(1, char(number));
    next = zeros ? stop + 1 : stop;
  }
  void* handle = nullptr;
  if (next == end && bytes.size() == sizeof handle) {
    bytes.copy(reinterpret_cast<char*>(&handle), sizeof handle);
  }
  if (handle != nullptr) return handle;
  refuse(FI_EINVAL, "the info key \"{}\" must hold a Level Zero handle, set by MPIX_Info_set_hex",
         key);
}

Device* device_in(MPI_Info info) {
  if (!gpus_present()) refuse(FI_EOPNOTSUPP, "this process sees no Level Zero GPU");
  if (!info_value(info, "device") && ops().device_count() == 1) return ops().device_at(0);
  Device* device = ops().device_of_handle(handle_in(info, "device"));
  if (device == nullptr) refuse(FI_EINVAL, "the info key \"device\" names no GPU of this process");
  return device;
}

// The error names the call that enqueued the operation.
int raise_failure(GpuQueue& queue, const Owner& owner) {
  const auto failed = queue.take_failure();
  return failed ? raise({failed->call, owner}, failed->error) : MPI_SUCCESS;
}

}  // namespace

std::shared_ptr<const StreamComm> stream_of(MPI_Comm comm) {
  if (comm == MPI_COMM_NULL) return nullptr;
  auto found = CommAttribute<StreamComm>::find(comm);
  return found && found->queue ? found : nullptr;
}

int create_stream(const Site& site, MPI_Info info, MPIX_Stream* stream, LibraryStep library) {
  return guarded(site, [&] {
    if (stream == nullptr || info_value(info, "type") != "ze_command_list_handle_t") {
      return library();
    }
    require(direct_path());
    auto queue = std::make_shared<GpuQueue>(device_in(info), handle_in(info, "value"));
    auto& [mutex, queues] = process_wide<Streams>();
    const std::lock_guard lock(mutex);
    *stream = (queues.empty() ? MPIX_STREAM_NULL : queues.rbegin()->first) + 1;
    queues.emplace(*stream, std::move(queue));
    return MPI_SUCCESS;
  });
}

int free_stream(const Site& site, MPIX_Stream* stream, LibraryStep library) {
  const auto queue = stream != nullptr ? queue_of(*stream) : nullptr;
  if (!queue) return library();
  return guarded(site, [&] {
    queue->drain();
    {
      auto& [mutex, queues] = process_wide<Streams>();
      const std::lock_guard lock(mutex);
      queues.erase(std::exchange(*stream, MPIX_STREAM_NULL));
    }
    return raise_failure(*queue, site.owner);
  });
}

int create_stream_comm(const Site& site, MPI_Comm comm, MPIX_Stream& stream, const MPI_Comm* made,
                       LibraryStep library) {
  return guarded(site, [&] {
    StreamComm own{stream, queue_of(stream), {}};
    if (own.queue) stream = MPIX_STREAM_NULL;
    const bool inter = comm != MPI_COMM_NULL && is_inter(comm);
    if (own.queue && inter) refuse(FI_EOPNOTSUPP, "a GPU's stream needs an intracommunicator");
    if (const int code = library(); code != MPI_SUCCESS || inter) return code;
    own.rank_has_queue = gather_all<char>(own.queue ? 1 : 0, comm);
    // The new communicator may have inherited its parent's stream.
    *CommAttribute<StreamComm>::attach(*made, std::make_shared<StreamComm>()) = own;
    return MPI_SUCCESS;
  });
}

int progress_stream(MPIX_Stream& stream, LibraryStep library) {
  if (queue_of(stream)) stream = MPIX_STREAM_NULL;
  return library();
}

int get_stream(const Site& site, MPI_Comm comm, int index, MPIX_Stream* stream,
               LibraryStep library) {
  if (const int code = library(); code != MPI_SUCCESS || index != 0) return code;
  return guarded(site, [&] {
    if (const auto own = stream_of(comm)) *stream = own->stream;
    return MPI_SUCCESS;
  });
}

void close_streams() {
  auto& [mutex, queues] = process_wide<Streams>();
  std::unique_lock lock(mutex);
  const auto closed = std::exchange(queues, {});
  lock.unlock();
  for (const auto& [stream, queue] : closed) {
    queue->drain();
    raise_failure(*queue, Owner());
  }
}

extern "C" [[gnu::visibility("default")]] int xe_mpi_stream_synchronize(MPI_Comm comm) {
  const Site site{"xe_mpi_stream_synchronize",
                  comm != MPI_COMM_NULL ? Owner::of_comm(comm) : Owner()};
  return guarded(site, [&] {
    const auto own = stream_of(comm);
    if (!own) refuse(FI_EINVAL, "the communicator has no stream of a Level Zero command list");
    own->queue->synchronize();
    return raise_failure(*own->queue, site.owner);
  });
}

#else

void close_streams() {}

#endif

}  // namespace xe::glue
