#include "memory/compression.hpp"

#include <algorithm>
#include <cstring>

#include "memory/files.hpp"

namespace xe::sim {

void scramble(const std::byte* plain, const Piece& shown) {
  const auto mapping = map_files({&shown, 1});
  const auto* words = reinterpret_cast<const uint64_t*>(plain);
  std::transform(words, words + shown.size / sizeof *words,
                 reinterpret_cast<uint64_t*>(mapping.get()),
                 [](uint64_t word) { return word ^ 0xa5c396f05a3c690f; });
}

void decompress_if_able(Storage& storage) {
  if (!storage.compressed || !storage.driver->export_decompresses()) return;
  storage.compressed = false;
  storage.decompressed = true;
}

// Others may hold the pieces, so it is the device's view that moves to a new file.
void make_resident(Storage& storage) {
  if (!std::exchange(storage.evicted, false) || !backing().pieces_are_files()) return;
  if (!std::exchange(storage.decompressed, false)) return;
  const Piece hidden{create_file("xe_sim_compressed", storage.capacity), storage.capacity};
  std::byte* plain = storage.bytes.get();
  std::memcpy(map_files({&hidden, 1}).get(), plain, hidden.size);
  map_file_at(plain, hidden.size, hidden.fd.get(), 0);
  for (const Piece& piece : storage.pieces) {
    scramble(plain, piece);
    plain += piece.size;
  }
}

}  // namespace xe::sim
