// Reads what Intel's compiler makes: zebin files, and the patch-token format that came before.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace xe::intel {

// Some bytes of an argument, and where a launch's payload holds them. Bytes that a kernel never
// reads may be missing.
struct ArgumentPiece {
  uint32_t argument;
  uint32_t offset_in_argument;
  uint32_t offset_in_payload;
  uint32_t size;
};

// It points into the bytes that it was found in.
struct KernelBinary {
  std::string_view name;
  std::string_view code;
  std::vector<ArgumentPiece> pieces{};
  // Each says where the payload has the argument's offset in local memory.
  std::vector<ArgumentPiece> local_arguments{};
  // Each is of three words in the payload.
  std::optional<uint32_t> group_size_offset{}, global_offset_offset{};
  uint32_t lanes = 0;           // Of each thread.
  uint32_t local_id_bytes = 0;  // Of each thread's part of the payload.
};

// The kernels of every binary that lies anywhere in `bytes`.
std::vector<KernelBinary> find_kernels(std::string_view bytes);

}  // namespace xe::intel
