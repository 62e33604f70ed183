// Plans for calls that involve no other rank.
#pragma once

#include "strategy/staging.hpp"

namespace xe::glue {

void reduce_local(Call& call, const Reduced& arguments);

struct PackedBuffer {
  template <class Position>
  PackedBuffer(Address buffer, MPI_Count bytes, Position*& at)
      : address(buffer), size(bytes), position(at != nullptr ? Numbers(*at) : Numbers(-1)) {}

  Address address;
  MPI_Count size;
  Numbers position;
};

// `access` is that of the typed buffer: read to pack, write to unpack.
void pack_native(Call& call, const Buffer& buffer, const PackedBuffer& packed, Access access);
void pack_external(Call& call, const char* format, const Buffer& buffer, const PackedBuffer& packed,
                   Access access);

}  // namespace xe::glue
