// MPICH's streams, for a Level Zero command list. MPICH knows only CUDA's and HIP's, so such a
// stream is the glue's own, and to MPICH its communicators have the null stream.
#pragma once

#include "engine/gpu_queue.hpp"

namespace xe::glue {

// Waits for every stream's operations, and raises their first failures. For the end of MPI.
void close_streams();

#if XE_STREAMS

// What a communicator has if any of its ranks gave it such a stream.
struct StreamComm {
  std::shared_ptr<StreamComm> duplicate() const { return std::make_shared<StreamComm>(*this); }

  MPIX_Stream stream = MPIX_STREAM_NULL;
  std::shared_ptr<GpuQueue> queue;
  std::vector<char> rank_has_queue;
};

// Null unless this rank has one.
std::shared_ptr<const StreamComm> stream_of(MPI_Comm comm);

int create_stream(const Site& site, MPI_Info info, MPIX_Stream* stream, LibraryStep library);
int free_stream(const Site& site, MPIX_Stream* stream, LibraryStep library);
// `stream` is the call's own parameter in these two.
int create_stream_comm(const Site& site, MPI_Comm comm, MPIX_Stream& stream, const MPI_Comm* made,
                       LibraryStep library);
int progress_stream(MPIX_Stream& stream, LibraryStep library);
int get_stream(const Site& site, MPI_Comm comm, int index, MPIX_Stream* stream,
               LibraryStep library);

#endif

}  // namespace xe::glue
