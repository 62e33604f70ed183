// Finds the machine's NIC ports, and chooses among them.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <span>
#include <string>
#include <vector>

#include "common/error.hpp"
#include "topo/pci.hpp"
#include "topo/problem.hpp"

namespace xe::ib {

using Gid = std::array<uint8_t, 16>;

struct Port {
  std::string device;
  uint8_t number = 0;
  ibv_port_attr attributes{};
  Gid gid{};
  uint8_t gid_index = 0;
  uint16_t pkey_index = 0;
  topo::PciDevice pci;
  topo::Distance distance;  // From the process's GPUs; set where there was a choice to make.

  topo::Check problem;              // Why it cannot be used.
  bool problem_is_setting = false;  // It could be, but for an FI_XE_VERBS_* variable.

  bool is_ethernet() const { return attributes.link_layer == IBV_LINK_LAYER_ETHERNET; }
  uint64_t bits_per_second() const;
  std::string name() const;  // mlx5_0:1
};

// Every port that FI_XE_VERBS_DEVICE and FI_XE_VERBS_PORT allow, usable or not.
std::vector<Port> survey_ports();

// Why a survey found nothing.
topo::Problem no_nic();

// The process's rails, the one for messages first. Fails as open_link does.
Result<std::vector<Port>> choose_ports();

// The best of `usable` and its equals, up to `most`: InfiniBand before Ethernet, so that all ranks
// are on one fabric, then the nearest, then the fastest.
std::vector<Port> best_ports(std::vector<Port> usable, size_t most);

// RoCE v2 over IPv4, then over routable IPv6, then link-local, then RoCE v1. Null if there is none.
const ibv_gid_entry* best_gid(std::span<const ibv_gid_entry> entries);

// How packets from `port` find a peer.
ibv_ah_attr route_to(const Port& port, const Gid& gid, uint16_t lid);

std::string describe(const Gid& gid);

}  // namespace xe::ib
