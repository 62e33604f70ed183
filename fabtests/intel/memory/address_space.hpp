// A GPU's page tables. Every access that a command or a kernel makes goes through them.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "memory/buffer_object.hpp"

namespace xe::intel {

// A range of an object, as the GPU sees it.
struct Binding {
  std::shared_ptr<BufferObject> object;
  std::byte* bytes = nullptr;
  uint64_t size = 0;
  bool compressed = false;

  Binding from(uint64_t offset) const {
    return {object, bytes + offset, size - offset, compressed};
  }
};

// Stands for compressing, and for decompressing: it swaps the halves of each byte. So whoever reads
// a compressed object without a compressing binding gets wrong data.
void recode(std::byte* to, const std::byte* from, uint64_t size);
constexpr std::byte recoded(std::byte value) { return value << 4 | value >> 4; }

// Thread-safe. An access to an address that is not bound throws Hang.
class AddressSpace {
 public:
  // Replaces whatever was bound there.
  void bind(uint64_t address, const Binding& binding);
  void unbind(uint64_t address, uint64_t size);

  // From `address` to the end of its binding.
  std::optional<Binding> find(uint64_t address) const;
  Binding at(uint64_t address) const;

  void read(void* to, uint64_t address, uint64_t size) const;
  void write(uint64_t address, const void* from, uint64_t size) const;

  template <class Word>
  Word load(uint64_t address) const {
    Word value{};
    read(&value, address, sizeof value);
    return value;
  }

  // One store, after everything before it: the CPU polls these words and resets them.
  template <class Word>
  void store(uint64_t address, Word value) const {
    const Binding binding = at(address);
    if (binding.compressed || address % sizeof value != 0)
      return write(address, &value, sizeof value);
    std::atomic_ref(*reinterpret_cast<Word*>(binding.bytes)).store(value);
  }

 private:
  void cut_out(uint64_t address, uint64_t size);

  mutable std::mutex lock_;
  std::map<uint64_t, Binding> bindings_;
};

}  // namespace xe::intel
