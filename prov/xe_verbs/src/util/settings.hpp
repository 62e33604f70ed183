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
  std::chrono::milliseconds connect_timeout{20000};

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

  uint64_t host_cache_size = 16 * kGiB;
  uint64_t device_cache_size = 64 * kGiB;
  uint64_t cache_entries = 256;
  std::chrono::milliseconds cache_idle{10000};
  // The same two variables set these, for host MRs. Those hold no descriptor, and their unmapping
  // is always seen, so the defaults are wider.
  uint64_t host_cache_entries = 16384;
  std::optional<std::chrono::milliseconds> host_cache_idle;
};

// Makes the variables known to libfabric, for `fi_info -e`.
void define_settings();

// Returns the settings, which are read from the environment once, at first use. A malformed
// variable keeps its default here, and check_settings reports it.
const Settings& settings();

// Fails if any variable is malformed, naming each one and the values that it accepts. The provider
// then opens nothing.
Status check_settings();

}  // namespace xe
