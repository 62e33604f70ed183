// The strategy for data that MPI hands to the provider unseen, provided that it is contiguous.
// Anything else is packed or unpacked on its device. Host memory is left as it is.
#pragma once

#include "strategy/arguments.hpp"

namespace xe::glue {

void send_directly(Call& call, const Buffer& buffer);

void receive_directly(Call& call, const Buffer& buffer);
// The same for any kind of memory.
void receive_as_bytes(Call& call, const Buffer& buffer);

}  // namespace xe::glue
