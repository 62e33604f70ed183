// The pointer cache: pages that the CPU is known to reach, so that a small host message costs no
// driver query. docs/design/gpu.md explains why an entry cannot outlive its truth.
//
// An entry says only that loads and stores work. The page may have become shared USM since, so the
// cache must not be asked about memory that the kernel, a NIC or a copy engine is to access.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace xe::gpu {

// Any thread may call it, with no lock.
class HostPages {
 public:
  static bool contains(const void* address) {
    const uintptr_t page = page_of(address);
    return slot_for(page).load(std::memory_order_relaxed) == page;
  }

  // Adds the page of a buffer that is in use and that no driver takes for a device's. It does
  // nothing where the entry could go stale unseen.
  static void add(const void* address);

  // Call it before the application can learn of new device memory at a CPU address.
  static void clear();

 private:
  static constexpr int kPageBits = 12;
  static constexpr int kSlotBits = 10;

  static uintptr_t page_of(const void* address) {
    return reinterpret_cast<uintptr_t>(address) >> kPageBits;
  }
  // Buffers are often a power of two apart, so the low bits alone would collide.
  static std::atomic<uintptr_t>& slot_for(uintptr_t page) {
    constexpr uint32_t kGoldenRatio = 0x9e3779b9;
    return slots_[static_cast<uint32_t>(page) * kGoldenRatio >> (32 - kSlotBits)];
  }

  // An empty slot holds page zero, which is never device memory.
  [[gnu::visibility(
      "hidden")]] static inline constinit std::array<std::atomic<uintptr_t>, size_t{1} << kSlotBits>
      slots_{};
};

}  // namespace xe::gpu
