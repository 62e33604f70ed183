#include "collective/messages.hpp"

#include "runtime/errors.hpp"

namespace xe::glue::collective {
namespace {

// MPI 3 counts in int.
constexpr size_t kMaxMessage = kGiB;

}  // namespace

Error remote_failure(int rank) {
  return {FI_EREMOTEIO, fmt::format("rank {} has failed, or has heard of a failure", rank)};
}

void Messages::start(bool is_send, int rank, Buffer data, size_t size) {
  batch_.wait();
  for (size_t at = 0; at < size; at += kMaxMessage) {
    const int count = batch_.error() ? 0 : static_cast<int>(std::min(size - at, kMaxMessage));
    char* address = count == 0 ? nullptr : data.data + at;
    Pending& message = pending_.emplace_back(Pending{0, {}, rank, is_send ? -1 : count});
    message.started = is_send
                          ? PMPI_Isend(address, count, MPI_BYTE, rank, 0, comm_, &message.request)
                          : PMPI_Irecv(address, count, MPI_BYTE, rank, 0, comm_, &message.request);
  }
}

void Messages::wait() {
  for (Pending& message : pending_) {
    MPI_Status status;
    int count = 0;
    int code = message.started;
    if (code == MPI_SUCCESS) code = PMPI_Wait(&message.request, &status);
    if (code != MPI_SUCCESS) {
      batch_.check<void>(
          fail(FI_EIO, "a message with rank {} failed: {}", message.rank, error_text(code)));
    } else if (message.expected >= 0) {
      PMPI_Get_count(&status, MPI_BYTE, &count);
      if (count != message.expected) batch_.adopt(remote_failure(message.rank));
    }
  }
  pending_.clear();
}

}  // namespace xe::glue::collective
