// The name of an endpoint, as fi_getname gives it and fi_av_insert takes it.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>

#include "common/bytes.hpp"
#include "common/error.hpp"

namespace xe::wire {

static_assert(std::endian::native == std::endian::little, "the wire is little-endian");

constexpr uint8_t kMagic = 'X';
constexpr uint8_t kVersion = 2;

enum class AddressKind : uint8_t {
  endpoint = 1,
  service = 2,  // A host and TCP port at which the endpoint's own address can be had.
};

// The first two bytes keep their meaning in every version.
struct Address {
  uint8_t magic = kMagic;
  uint8_t version = kVersion;
  AddressKind kind = AddressKind::endpoint;
  uint8_t verbs_only = 0;         // 1: the endpoint takes no node-local connections.
  uint32_t process = 0;           // For messages to the user only.
  uint64_t node = 0;              // Equal for endpoints that can share memory.
  uint64_t endpoint = 0;          // Random and public: the identity, and the local socket's name.
  uint64_t token = 0;             // Random and secret: a peer must present it to connect.
  std::array<uint8_t, 16> gid{};  // For a service: its IPv6 or IPv4-mapped address.
  uint32_t queue_pair = 0;        // The connection manager's UD QP; zero without a NIC.
  uint16_t lid = 0;
  uint16_t service_port = 0;

  bool operator==(const Address&) const = default;
};
static_assert(sizeof(Address) == 56);

// Parses an address. It fails for bytes that are not one, and names both versions if the wire
// version differs.
Result<Address> parse_address(Bytes bytes);

// Formats the address for the user, leaving out the secret token.
std::string describe(const Address& address);

}  // namespace xe::wire
