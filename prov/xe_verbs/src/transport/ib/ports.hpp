// Finds the machine's NIC ports, and chooses those that the process uses as its rails.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/error.hpp"
#include "topo/pci.hpp"
#include "topo/problem.hpp"

namespace xe::ib {

using Gid = std::array<uint8_t, 16>;

// What is known of one port of a verbs device.
struct Port {
  std::string device;
  uint8_t number = 0;
  ibv_port_attr attributes{};
  Gid gid{};
  uint8_t gid_index = 0;
  uint16_t pkey_index = 0;
  uint8_t traffic_class = 0;
  topo::PciDevice pci;
  // The distance from the nearest of the process's GPUs. It is set only if there were several ports
  // to choose from.
  topo::Distance distance;
  bool is_near_cpu = true;

  // Why the port cannot be used. It is empty for a usable port.
  topo::Check problem;
  // Whether an FI_XE_VERBS_* variable is all that makes the port unusable.
  bool problem_is_setting = false;

  bool is_ethernet() const { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
  uint64_t bits_per_second() const;
  // Returns the device and the port number, as in "mlx5_0:1".
  std::string name() const;
};

// Returns every port that FI_XE_VERBS_DEVICE and FI_XE_VERBS_PORT allow, usable or not.
std::vector<Port> list_ports();

// Returns the problem to report when list_ports() finds nothing.
topo::Problem no_nic();

// Returns the ports that the process uses as rails, starting with the one that carries packets. It
// fails as open_transport does. If `nic` names one, they are the ports of that NIC.
Result<std::vector<Port>> choose_ports(const std::string& nic = {});

// Returns the ports among which choose_ports chose, or none if it fails. Unless `of_any_fabric`,
// they are only those with the link layer of the first rail.
std::vector<Port> usable_ports(bool of_any_fabric);

std::vector<Port> ports_on_fabric_of(const Port& chosen, std::vector<Port> ports);

// Returns the best port of `usable` and its equals, at most `most` in all. InfiniBand ranks before
// Ethernet, so that all ranks are on one fabric. Then the nearest to the GPU wins, then one near
// the CPU, and then the fastest. The local ranks take turns to begin with each of the equals.
std::vector<Port> best_ports(std::vector<Port> usable, size_t most, uint64_t local_rank = 0);

// Returns the first GID of the best kind, or null if there is none. The order is RoCE v2 over IPv4,
// over routable IPv6, over a link-local address, and then RoCE v1.
const ibv_gid_entry* best_gid(std::span<const ibv_gid_entry> entries);

// Returns the index of the P_Key to use from a port's table: that of the partition `wanted`, or
// else the first. Full membership is preferred, since two limited members cannot reach each other.
std::optional<uint16_t> best_pkey(std::span<const uint16_t> keys, std::optional<uint64_t> wanted);

// Returns the address vector by which `port` reaches the peer with this GID and LID.
ibv_ah_attr make_ah_attr(const Port& port, const Gid& gid, uint16_t lid);

// Formats a GID as an IPv6 address.
std::string describe(const Gid& gid);

}  // namespace xe::ib
