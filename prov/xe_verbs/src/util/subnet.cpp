// Parses IP networks, and tests addresses against them.
#include "util/subnet.hpp"

#include <arpa/inet.h>

#include <sstream>
#include <string>

#include "common/values.hpp"

namespace xe {
namespace {

std::optional<Subnet> parse_subnet(const std::string& text) {
  const size_t slash = text.find('/');
  if (slash == std::string::npos) return std::nullopt;
  const bool is_ipv4 = text.find(':') == std::string::npos;
  const unsigned width = is_ipv4 ? 32 : 128;
  const std::string address = (is_ipv4 ? "::ffff:" : "") + text.substr(0, slash);
  const auto bits = parse_number(text.substr(slash + 1));
  Subnet subnet;
  if (!bits || *bits > width ||
      ::inet_pton(AF_INET6, address.c_str(), subnet.address.data()) != 1) {
    return std::nullopt;
  }
  // Without its dots, an IPv4 address would have passed for the end of an IPv6 one.
  if (is_ipv4 && text.find('.') > slash) return std::nullopt;
  subnet.prefix_bits = 128 - width + *bits;
  return subnet;
}

}  // namespace

bool Subnet::contains(std::span<const uint8_t, 16> other) const {
  for (unsigned bit = 0; bit < prefix_bits; ++bit) {
    if (((address[bit / 8] ^ other[bit / 8]) & (0x80U >> bit % 8)) != 0) return false;
  }
  return true;
}

std::optional<std::vector<Subnet>> parse_subnets(std::string_view text) {
  std::vector<Subnet> subnets;
  std::istringstream entries{std::string(text)};
  for (std::string entry; std::getline(entries, entry, ',');) {
    const auto subnet = parse_subnet(normalized(entry));
    if (!subnet) return std::nullopt;
    subnets.push_back(*subnet);
  }
  return subnets;
}

}  // namespace xe
