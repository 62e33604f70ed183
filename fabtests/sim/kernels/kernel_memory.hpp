// The memory that one launch on the CPU sees. Its kernel asks here for the address of each access.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <string>
#include <vector>

namespace xe::sim {

class KernelMemory {
 public:
  virtual ~KernelMemory() = default;

  // Compiled code cannot be unwound, so an access that is refused gets spare bytes. A kernel may
  // ask for many addresses before it uses one, so each stays valid until the launch ends.
  std::byte* touch(uint64_t address, uint64_t size, uint64_t alignment) noexcept {
    const bool aligned = (address & (alignment - 1)) == 0;
    if (size != 0 && !aligned) refuse("makes a misaligned access");
    std::byte* const bytes = size != 0 && aligned ? reach(address, size) : nullptr;
    if (bytes) return bytes;
    if (spare_.empty() || spare_.back().size() * sizeof(Block) < size) {
      spare_.emplace_back(size / sizeof(Block) + 1);
    }
    return spare_.back().front().bytes;
  }

  // What the first access that was refused did, as a predicate. It is empty if there was none.
  const std::string& fault() const { return fault_; }

 protected:
  // No type needs a wider alignment.
  struct alignas(128) Block {
    std::byte bytes[128];
  };

  // Returns the bytes at a device address, or the result of `refuse`.
  virtual std::byte* reach(uint64_t address, uint64_t size) = 0;

  std::byte* refuse(std::string_view fault) {
    if (fault_.empty()) fault_ = fault;
    return nullptr;
  }

 private:
  std::string fault_;
  std::list<std::vector<Block>> spare_;
};

}  // namespace xe::sim
