#include "kernels/memory_port.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "machine/common.hpp"

namespace xe::intel {

void MemoryPort::finish() {
  counts().kernel_host_bytes += host_bytes_;
  for (const auto& [address, bytes, before] : copies_) {
    if (std::memcmp(bytes, before.data(), before.size()) == 0) continue;
    for (size_t done = 0; done < before.size();) {
      const Binding binding = space_.at(address + done);
      const size_t size = std::min(binding.size, before.size() - done);
      for (size_t i = 0; i < size; ++i, ++done) {
        if (bytes[done] == before[done]) continue;
        binding.bytes[i] = binding.compressed ? recoded(bytes[done]) : bytes[done];
      }
    }
  }
}

std::byte* MemoryPort::reach(uint64_t address, uint64_t size) try {
  if (!fault().empty()) return nullptr;
  const Translation& translation = translate(address);
  const auto& [start, binding] = translation;
  if (!binding.object->on_device) host_bytes_ += size;
  if (size > binding.size - (address - start)) return joined(address, size);
  if (binding.compressed) return decompressed(translation, address, size);
  return binding.bytes + (address - start);
} catch (const Hang& hang) {
  return refuse("faults: " + hang.cause);
}

const MemoryPort::Translation& MemoryPort::translate(uint64_t address) {
  for (const Translation& known : recent_) {
    if (address - known.address < known.binding.size) return known;
  }
  const uint64_t page = address / kPage * kPage;
  return recent_[misses_++ % recent_.size()] = {page, space_.at(page)};
}

std::byte* MemoryPort::decompressed(const Translation& translation, uint64_t address,
                                    uint64_t size) {
  const auto& object = translation.binding.object;
  auto& [bytes, has_page] = decompressed_[object];
  if (!bytes) {
    bytes.reset(static_cast<std::byte*>(std::aligned_alloc(kPage, object->size)), std::free);
    if (!bytes) throw Hang{"no memory is left to decompress into"};
    has_page.resize(object->size / kPage);
  }
  // This is the address that the object's first byte would have.
  const uint64_t base = translation.address - (translation.binding.bytes - object->bytes.get());
  const uint64_t offset = address - base;
  for (uint64_t page = offset / kPage; page * kPage < offset + size; ++page) {
    if (!has_page[page]) copy_in(bytes.get() + page * kPage, base + page * kPage, kPage);
    has_page[page] = true;
  }
  return bytes.get() + offset;
}

// The copy is aligned as the address is.
std::byte* MemoryPort::joined(uint64_t address, uint64_t size) {
  const auto [found, is_new] = joined_.try_emplace({address, size}, size / sizeof(Block) + 2);
  std::byte* const bytes = found->second.front().bytes + address % sizeof(Block);
  if (is_new) copy_in(bytes, address, size);
  return bytes;
}

void MemoryPort::copy_in(std::byte* to, uint64_t address, uint64_t size) {
  space_.read(to, address, size);
  copies_.push_back({address, to, {to, to + size}});
}

}  // namespace xe::intel
