// What an Intel GPU's PCI device id says about its generation.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace xe {

// Whether the GPU is of a generation before Xe2. An unknown id is assumed to be a newer GPU.
inline bool is_before_xe2(uint32_t pci_device_id) {
  // These are the upper bytes of the ids of Max, DG1, Arc A, Flex, Xe-LP and Xe-LPG.
  constexpr std::array<uint32_t, 9> kFamilies{0x0b, 0x49, 0x4f, 0x56, 0x46, 0x4c, 0x7d, 0x9a, 0xa7};
  return std::ranges::count(kFamilies, pci_device_id >> 8) > 0;
}

}  // namespace xe
