#include "kernels/memory_port.hpp"

#include <cstring>
#include <utility>

#include "machine/common.hpp"

namespace xe::intel {

// Compiled code cannot be unwound, so after a fault it runs on, in the copy.
std::byte* MemoryPort::touch(void* context, std::byte* address, uint64_t size,
                             uint64_t alignment) noexcept {
  auto& port = *static_cast<MemoryPort*>(context);
  if (!port.fault_.empty()) return port.copy_.data();
  try {
    port.write_back();
    if ((address_of(address) & (alignment - 1)) != 0) throw Hang{"a misaligned access"};
    return port.access(address_of(address), size);
  } catch (const Hang& hang) {
    port.fault_ = hang.cause;
    return port.copy_.data();
  }
}

std::string MemoryPort::finish() {
  write_back();
  counts().kernel_host_bytes += host_bytes_;
  return fault_;
}

std::byte* MemoryPort::access(uint64_t address, uint64_t size) {
  const auto& [start, binding] = translate(address);
  const uint64_t offset = address - start;
  if (!binding.object->on_device) host_bytes_ += size;
  if (!binding.compressed && size <= binding.size - offset) return binding.bytes + offset;
  if (size > kWidestAccess) throw Hang{"an access wider than any vector"};
  if (size <= binding.size - offset) {
    recode(copy_.data(), binding.bytes + offset, size);
  } else {
    space_.read(copy_.data(), address, size);
  }
  std::memcpy(before_.data(), copy_.data(), size);
  copied_from_ = address;
  copied_ = size;
  return copy_.data();
}

const MemoryPort::Translation& MemoryPort::translate(uint64_t address) {
  for (const Translation& known : recent_) {
    if (address - known.address < known.binding.size) return known;
  }
  const uint64_t page = address / kPage * kPage;
  return recent_[misses_++ % recent_.size()] = {page, space_.at(page)};
}

void MemoryPort::write_back() {
  const size_t size = std::exchange(copied_, 0);
  if (size == 0 || std::memcmp(copy_.data(), before_.data(), size) == 0) return;
  space_.write(copied_from_, copy_.data(), size);
}

}  // namespace xe::intel
