// One launch of a kernel, decoded from what the driver gave the GPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "kernels/binary.hpp"
#include "machine/common.hpp"
#include "memory/address_space.hpp"

namespace xe::intel {

class Launch {
 public:
  using Sizes = std::array<uint32_t, 3>;

  Launch(const KernelBinary& binary, std::vector<std::byte> payload, Sizes groups,
         const AddressSpace& space)
      : binary_(binary), payload_(std::move(payload)), groups_(groups), space_(space) {}

  const AddressSpace& space() const { return space_; }

  // A kernel that never asks where it is has no group size in its payload.
  uint64_t group_size(size_t dimension = 0) const {
    uint32_t size = 1;
    if (const auto offset = binary_.group_size_offset) {
      read(&size, *offset + dimension * sizeof size, sizeof size);
    }
    return size;
  }
  uint64_t items(size_t dimension = 0) const { return groups_[dimension] * group_size(dimension); }

  // Leaves alone the bytes that the kernel has no use for.
  void read_argument(uint32_t index, std::span<std::byte> value) const {
    for (const ArgumentPiece& piece : binary_.pieces) {
      if (piece.argument != index || piece.offset_in_argument >= value.size()) continue;
      const auto rest = value.subspan(piece.offset_in_argument);
      read(rest.data(), piece.offset_in_payload, std::min<size_t>(piece.size, rest.size()));
    }
  }

  // A pointer, or an unsigned integer of any width.
  uint64_t argument(uint32_t index) const {
    uint64_t value = 0;
    read_argument(index, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

 private:
  void read(void* to, size_t offset, size_t size) const {
    if (offset + size > payload_.size()) throw Hang{"a launch's payload is too short"};
    std::memcpy(to, payload_.data() + offset, size);
  }

  const KernelBinary& binary_;
  std::vector<std::byte> payload_;
  Sizes groups_;
  const AddressSpace& space_;
};

}  // namespace xe::intel
