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

// These are the bits of Address::flags.
constexpr uint8_t kNoSharedMemory = 1;  // The endpoint takes no node-local connections.
constexpr uint8_t kFallback = 2;        // The last 24 bytes are its name in the fallback provider.
constexpr uint8_t kSecondGid = 4;       // See transport/ib/advertised_rails.cpp.

constexpr size_t kNodeBits = 48;

// The first two bytes keep their meaning in every version.
struct Address {
  bool has_nic() const { return !(flags & kFallback) && queue_pair != 0; }

  uint8_t magic = kMagic;
  uint8_t version = kVersion;
  AddressKind kind = AddressKind::endpoint;
  uint8_t flags = 0;
  uint32_t process = 0;           // For messages to the user only.
  uint64_t node : kNodeBits = 0;  // Equal for endpoints that can share memory.
  uint64_t lid : 16 = 0;
  uint64_t endpoint = 0;          // Random and public: the identity, and the local socket's name.
  uint64_t token = 0;             // Random and secret: a peer must present it to connect.
  std::array<uint8_t, 16> gid{};  // For a service: its IPv6 or IPv4-mapped address.
  // The connection manager's UD QPs on the first two rails, or zero.
  uint64_t queue_pair : 24 = 0;
  uint64_t second_queue_pair : 24 = 0;
  uint64_t service_port : 16 = 0;  // For an endpoint: its second rail's LID.

  bool operator==(const Address&) const = default;
};
static_assert(sizeof(Address) == 56);

// Parses an address. It fails for bytes that are not one, and names both versions if the wire
// version differs.
Result<Address> parse_address(Bytes bytes);

// Formats the address for the user, leaving out the secret token.
std::string describe(const Address& address);

}  // namespace xe::wire
