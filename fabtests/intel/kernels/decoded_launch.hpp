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

  // What the walker says, beside the payload.
  struct Shape {
    Sizes groups;
    std::optional<Sizes> group_size;  // It says so only if the GPU makes the local ids.
    uint32_t threads;                 // Of a group.
    uint32_t lanes_of_last_thread;
    uint32_t local_memory;
  };

  Launch(const KernelBinary& binary, std::vector<std::byte> payload, const Shape& shape,
         const AddressSpace& space)
      : binary_(binary), payload_(std::move(payload)), shape_(shape), space_(space) {}

  const AddressSpace& space() const { return space_; }
  const Sizes& groups() const { return shape_.groups; }
  Sizes group_sizes() const;
  uint64_t group_size(size_t dimension = 0) const { return group_sizes()[dimension]; }
  uint64_t items(size_t dimension = 0) const { return groups()[dimension] * group_size(dimension); }
  Sizes offset() const;

  // The room that an argument has in local memory, and at least one byte.
  uint32_t local_memory(uint32_t index) const;

  // Leaves alone the bytes that the kernel has no use for.
  void read_argument(uint32_t index, std::span<std::byte> value) const {
    for (const ArgumentPiece& piece : binary_.pieces) {
      if (piece.argument != index || piece.offset_in_argument >= value.size()) continue;
      const auto rest = value.subspan(piece.offset_in_argument);
      read(rest.data(), piece.offset_in_payload, std::min<size_t>(piece.size, rest.size()));
    }
  }

  // As far as the kernel reads it.
  size_t argument_size(uint32_t index) const {
    size_t size = 0;
    for (const ArgumentPiece& piece : binary_.pieces) {
      if (piece.argument == index)
        size = std::max<size_t>(size, piece.offset_in_argument + piece.size);
    }
    return size;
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
  Shape shape_;
  const AddressSpace& space_;
};

}  // namespace xe::intel
