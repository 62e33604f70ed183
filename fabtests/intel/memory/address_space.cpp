#include "memory/address_space.hpp"

#include <fmt/core.h>

#include <cstring>

#include "machine/common.hpp"
#include "machine/machine.hpp"

namespace xe::intel {
namespace {

// Commands hold addresses sign-extended, and xe's binds do not.
uint64_t plain(uint64_t address) { return address & ((1ULL << machine().model.address_bits) - 1); }

void transfer(std::byte* to, const std::byte* from, uint64_t size, bool compressed) {
  if (compressed) return recode(to, from, size);
  std::memcpy(to, from, size);
}

}  // namespace

void recode(std::byte* to, const std::byte* from, uint64_t size) {
  constexpr uint64_t kLowHalves = 0x0f0f'0f0f'0f0f'0f0f;
  uint64_t done = 0;
  for (uint64_t word = 0; done + sizeof word <= size; done += sizeof word) {
    std::memcpy(&word, from + done, sizeof word);
    word = (word & kLowHalves) << 4 | (word >> 4 & kLowHalves);
    std::memcpy(to + done, &word, sizeof word);
  }
  for (; done < size; ++done) to[done] = recoded(from[done]);
}

void AddressSpace::bind(uint64_t address, const Binding& binding) {
  const std::lock_guard held(lock_);
  cut_out(plain(address), binding.size);
  bindings_[plain(address)] = binding;
}

void AddressSpace::unbind(uint64_t address, uint64_t size) {
  const std::lock_guard held(lock_);
  cut_out(plain(address), size);
}

void AddressSpace::cut_out(uint64_t address, uint64_t size) {
  const uint64_t end = address + size;
  auto next = bindings_.upper_bound(address);
  if (next != bindings_.begin()) --next;
  while (next != bindings_.end() && next->first < end) {
    auto& [start, binding] = *next;
    if (start + binding.size > end) bindings_[end] = binding.from(end - start);
    if (start >= address) {
      next = bindings_.erase(next);
      continue;
    }
    binding.size = std::min(binding.size, address - start);
    ++next;
  }
}

std::optional<Binding> AddressSpace::find(uint64_t address) const {
  address = plain(address);
  const std::lock_guard held(lock_);
  const auto after = bindings_.upper_bound(address);
  if (after == bindings_.begin()) return std::nullopt;
  const auto& [start, binding] = *std::prev(after);
  if (address - start >= binding.size) return std::nullopt;
  return binding.from(address - start);
}

Binding AddressSpace::at(uint64_t address) const {
  auto binding = find(address);
  if (!binding) throw Hang{fmt::format("GPU page fault at {:#x}", address)};
  return std::move(*binding);
}

void AddressSpace::read(void* to, uint64_t address, uint64_t size) const {
  for (uint64_t done = 0; done < size;) {
    const Binding binding = at(address + done);
    const uint64_t part = std::min(size - done, binding.size);
    transfer(static_cast<std::byte*>(to) + done, binding.bytes, part, binding.compressed);
    done += part;
  }
}

void AddressSpace::write(uint64_t address, const void* from, uint64_t size) const {
  for (uint64_t done = 0; done < size;) {
    const Binding binding = at(address + done);
    const uint64_t part = std::min(size - done, binding.size);
    transfer(binding.bytes, static_cast<const std::byte*>(from) + done, part, binding.compressed);
    done += part;
  }
}

}  // namespace xe::intel
