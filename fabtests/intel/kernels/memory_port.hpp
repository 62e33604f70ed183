// Takes one launch's loads and stores through the GPU's address space.
#pragma once

#include <array>
#include <map>

#include "kernels/kernel_memory.hpp"
#include "memory/address_space.hpp"

namespace xe::intel {

// Bytes that are compressed, or in two bindings, are accessed in copies. Nothing says whether an
// access is a store, so the bytes that have changed are written back when the launch ends. The
// others are left alone, since another engine may have written them meanwhile.
class MemoryPort : public sim::KernelMemory {
 public:
  explicit MemoryPort(const AddressSpace& space) : space_(space) {}

  // Called after the last access.
  void finish();

 private:
  struct Translation {
    uint64_t address = 0;
    Binding binding;
  };

  struct Copy {
    uint64_t address;
    const std::byte* bytes;
    std::vector<std::byte> before;
  };

  // Room for a whole object. Each page is decompressed into it when it is first touched.
  struct Decompressed {
    std::shared_ptr<std::byte> bytes;
    std::vector<bool> has_page;
  };

  std::byte* reach(uint64_t address, uint64_t size) override;
  const Translation& translate(uint64_t address);
  std::byte* decompressed(const Translation& translation, uint64_t address, uint64_t size);
  std::byte* joined(uint64_t address, uint64_t size);
  void copy_in(std::byte* to, uint64_t address, uint64_t size);

  const AddressSpace& space_;
  std::array<Translation, 8> recent_;
  size_t misses_ = 0;
  uint64_t host_bytes_ = 0;
  std::map<std::shared_ptr<BufferObject>, Decompressed> decompressed_;
  std::map<std::pair<uint64_t, uint64_t>, std::vector<Block>> joined_;  // By address and size.
  std::vector<Copy> copies_;
};

}  // namespace xe::intel
