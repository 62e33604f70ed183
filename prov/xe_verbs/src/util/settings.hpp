// The FI_XE_VERBS_* variables. settings.cpp gives each one's meaning and accepted values.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/bytes.hpp"
#include "common/error.hpp"
#include "util/subnet.hpp"

namespace xe {

enum class Staging { automatic, never, always };
enum class DmabufUse { automatic, always, never };
// These are in the order of topo::Shared.
enum class P2pDistance { pci_switch, host_bridge, numa_node, machine };

struct Settings {
  bool local = true;
  Staging staging = Staging::automatic;
  DmabufUse dmabuf = DmabufUse::automatic;
  bool stats = false;
  bool checksum = false;
  bool cma = true;
  bool remote_write = true;
  bool cpu_mapping = true;
  bool pointer_cache = true;
  bool yield = true;
  bool progress = false;
  uint64_t eager_credit = 1 * kMiB;
  uint64_t chunk_size = 1 * kMiB;
  uint64_t chunks = 4;
  uint64_t peer_inflight = 0;
  std::chrono::milliseconds connect_timeout{120000};
  std::optional<std::string> fallback;

  std::string device;
  std::optional<uint64_t> port;
  std::optional<uint64_t> gid_index;
  std::vector<Subnet> subnets;
  std::optional<uint64_t> traffic_class;
  uint64_t service_level = 0;
  std::optional<uint64_t> pkey;
  uint64_t rails = 4;
  std::chrono::milliseconds ack_timeout{1000};
  uint64_t retries = 6;
  uint64_t mtu = 4 * kKiB;
  std::optional<uint64_t> max_qps;
  P2pDistance p2p_distance = P2pDistance::numa_node;

  uint64_t host_cache_size = 16 * kGiB;
  uint64_t device_cache_size = 64 * kGiB;
  uint64_t cache_entries = 256;
  // The same variable sets this, for host MRs. Those hold no descriptor, so the default is wider.
  uint64_t host_cache_entries = 16384;
  // How long what is cheap to remake is kept. Registrations and exports are kept until their memory
  // is freed, unless the variable is set.
  std::chrono::milliseconds cache_idle{10000};
  bool caches_expire = false;
};

// Makes the variables known to libfabric, for `fi_info -e`.
void define_settings();

// Returns the settings, which are read from the environment once, at first use. A malformed
// variable keeps its default here, and check_settings reports it.
const Settings& settings();

// Fails if any variable is malformed, naming each one and the values that it accepts. The provider
// then opens nothing.
Status check_settings();

// Returns a warning for each FI_XE_VERBS_* variable that is no setting.
std::vector<std::string> unknown_settings();

}  // namespace xe
