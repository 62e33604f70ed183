// Which of our rails talks to which of a peer's.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace xe::ib {

constexpr size_t kMaxRails = 4;

// Where an endpoint is on one of its rails.
struct RailInfo {
  std::array<uint8_t, 16> gid{};
  uint32_t ud_qp_num = 0;
  uint32_t keepalive_rkey = 0;
  uint16_t lid = 0;
  uint8_t mtu = 0;  // This is an ibv_mtu.
  // How many incoming RDMA reads an RC QP serves at once.
  uint8_t max_rd_atomic = 0;
};

struct RailList {
  uint32_t count = 0;
  std::array<RailInfo, kMaxRails> rails{};
};

// One of our rails and one of the peer's, by their indexes.
struct Path {
  uint8_t own = 0;
  uint8_t peer = 0;

  bool operator==(const Path&) const = default;
};

// The paths of one connection. That at position 0 carries the packets. The others follow in the
// order of both sides' rails, so the two sides agree on each position.
struct Route {
  size_t size() const { return std::min<size_t>(own_rails, peer.count); }
  Path at(size_t position) const {
    return {static_cast<uint8_t>((first.own + position) % own_rails),
            static_cast<uint8_t>((first.peer + position) % peer.count)};
  }
  const RailInfo& peer_at(size_t position) const { return peer.rails[at(position).peer]; }

  Path first;
  uint8_t own_rails = 1;
  RailList peer{1};
};

}  // namespace xe::ib
