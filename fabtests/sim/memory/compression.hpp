// What compression does to the bytes that a dma-buf shows.
#pragma once

#include "memory/storage.hpp"

namespace xe::sim {

// Writes into `shown` something other than the `shown.size` bytes at `plain`.
void scramble(const std::byte* plain, const Piece& shown);

// The storage is about to be exported, which newer drivers take as the cue to decompress it.
void decompress_if_able(Storage& storage);

// Intel's driver binds evicted memory as it first did. Memory that it had decompressed is then
// compressed again, although the driver goes on calling it plain.
void make_resident(Storage& storage);

}  // namespace xe::sim
