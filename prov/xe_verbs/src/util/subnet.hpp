// IP networks, as users write them in CIDR notation.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace xe {

// An IPv4 network is held as IPv4-mapped IPv6, which is also the form of a RoCE GID.
struct Subnet {
  std::array<uint8_t, 16> address{};
  unsigned prefix_bits = 0;

  bool contains(std::span<const uint8_t, 16> other) const;
};

// Accepts networks separated by commas, such as "10.1.0.0/16,fd00::/8".
std::optional<std::vector<Subnet>> parse_subnets(std::string_view text);

}  // namespace xe
