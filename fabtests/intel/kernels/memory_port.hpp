// Takes one launch's loads and stores through the GPU's address space.
#pragma once

#include <array>
#include <string>

#include "memory/address_space.hpp"

namespace xe::intel {

class MemoryPort {
 public:
  explicit MemoryPort(const AddressSpace& space) : space_(space) {}

  // The simulator's Touch, with a MemoryPort as its context.
  static std::byte* touch(void* context, std::byte* address, uint64_t size,
                          uint64_t alignment) noexcept;

  // Called after the last access. Returns the first fault, or nothing.
  std::string finish();

 private:
  static constexpr size_t kWidestAccess = 128;

  struct Translation {
    uint64_t address = 0;
    Binding binding;
  };

  std::byte* access(uint64_t address, uint64_t size);
  const Translation& translate(uint64_t address);
  void write_back();

  const AddressSpace& space_;
  std::array<Translation, 4> recent_;
  size_t misses_ = 0;
  uint64_t host_bytes_ = 0;
  std::string fault_;

  // Bytes that are compressed, or in two bindings, are accessed in a copy. Nothing says whether the
  // access is a store, so the copy is written back if it has changed by the next one.
  uint64_t copied_from_ = 0;
  size_t copied_ = 0;
  alignas(kWidestAccess) std::array<std::byte, kWidestAccess> copy_{};
  std::array<std::byte, kWidestAccess> before_{};
};

}  // namespace xe::intel
