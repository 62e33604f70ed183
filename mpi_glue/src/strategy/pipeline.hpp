// Staging for large blocking calls: MPI is called for one chunk of elements after another, while
// the copy engine fetches the next chunk and stores the last.
#pragma once

#include "strategy/staging.hpp"

namespace xe::glue {

// One of the call's buffers, as an array of the call's elements.
struct Lane {
  Address address;
  int64_t extent;
  Device* device;  // Null if MPI can use the memory itself.
  Access access;
};

// Data with gaps is staged whole, and then counts as the host's.
Lane lane_of(Call& call, const Buffer& buffer, Access access, const char* reason);

// It depends on nothing that the ranks of a reduction may disagree on.
bool is_worth_pipelining(const Call& call, const Buffer& buffer);

// Makes MPI's call for a chunk, whose buffers and count are in place. Returns false to end early.
using ChunkCall = std::function<bool(MPI_Count first, LibraryStep library)>;

// `buffer` gives the call's count and datatype.
void pipeline(Call& call, const Buffer& buffer, std::vector<Lane> lanes, const char* reason,
              ChunkCall chunk_call = nullptr);

// MPI_File_read, MPI_File_write and their forms with an offset, which may be null.
void stage_independent(Call& call, MPI_File file, MPI_Offset* offset, const Buffer& buffer,
                       Access access);

}  // namespace xe::glue
