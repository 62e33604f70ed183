// A range of addresses, on the host or on a device.
#pragma once

#include <cstddef>
#include <cstdint>

namespace xe::gpu {

struct Extent {
  std::byte* base = nullptr;
  size_t size = 0;

  bool holds(const void* address, size_t length) const {
    const size_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base);
    return offset < size && length <= size - offset;
  }
  // Returns the number of bytes from an address that it holds to its end.
  size_t remaining(const std::byte* address) const { return size - (address - base); }
  bool overlaps(const Extent& other) const { return holds(other.base, 1) || other.holds(base, 1); }
};

}  // namespace xe::gpu
