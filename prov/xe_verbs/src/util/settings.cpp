// The table of FI_XE_VERBS_* variables, and the code that reads and checks them.
#include "util/settings.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <mutex>

#include "common/unknown_variables.hpp"
#include "common/values.hpp"
#include "util/log.hpp"

namespace xe {
namespace {

// One variable. The texts make up its help in `fi_info -e`. `read` parses a value into the
// settings, and returns false if the value is not accepted.
struct Parameter {
  const char* name;
  const char* meaning;
  const char* accepted;
  const char* default_text;
  bool (*read)(std::string_view text, Settings& into);
};

template <auto Field>
bool read_switch(std::string_view text, Settings& into) {
  const auto value = parse_switch(text);
  if (value) into.*Field = *value;
  return value.has_value();
}

template <auto Field, auto Parse, uint64_t Min, uint64_t Max>
bool read_bounded(std::string_view text, Settings& into) {
  const auto value = Parse(text);
  if (!value || std::clamp(*value, Min, Max) != *value) return false;
  into.*Field = *value;
  return true;
}

template <auto Field>
bool read_duration(std::string_view text, Settings& into) {
  using namespace std::chrono_literals;
  const auto value = parse_duration(text);
  if (!value || *value < 10ms || *value > 24h) return false;
  into.*Field = *value;
  return true;
}

// Reads auto, always or never. It also accepts a switch, where on means auto and off means never.
template <auto Field>
bool read_policy(std::string_view text, Settings& into) {
  using Policy = std::remove_reference_t<decltype(into.*Field)>;
  const std::string word = normalized(text);
  if (word == "auto" || parse_switch(word) == true) {
    into.*Field = Policy::automatic;
  } else if (word == "never" || parse_switch(word) == false) {
    into.*Field = Policy::never;
  } else if (word == "always") {
    into.*Field = Policy::always;
  } else {
    return false;
  }
  return true;
}

bool read_device(std::string_view text, Settings& into) {
  into.device = text;
  return true;
}

bool read_fallback(std::string_view text, Settings& into) {
  if (normalized(text).find(kProviderName) != std::string::npos) return false;
  into.fallback = parse_switch(text) == false ? "none" : normalized(text);
  return true;
}

bool read_p2p_distance(std::string_view text, Settings& into) {
  constexpr std::array<std::string_view, 4> kNames{"switch", "bridge", "numa", "any"};
  const auto* const name = std::ranges::find(kNames, normalized(text));
  if (name != kNames.end()) into.p2p_distance = static_cast<P2pDistance>(name - kNames.begin());
  return name != kNames.end();
}

bool read_subnets(std::string_view text, Settings& into) {
  const auto subnets = parse_subnets(text);
  if (subnets) into.subnets = *subnets;
  return subnets.has_value();
}

bool read_mtu(std::string_view text, Settings& into) {
  return std::has_single_bit(parse_size(text).value_or(0)) &&
         read_bounded<&Settings::mtu, parse_size, 256, 4 * kKiB>(text, into);
}

bool read_cache_entries(std::string_view text, Settings& into) {
  if (!read_bounded<&Settings::cache_entries, parse_number, 0, 1000000>(text, into)) return false;
  into.host_cache_entries = into.cache_entries;
  return true;
}

bool read_cache_idle(std::string_view text, Settings& into) {
  if (!read_duration<&Settings::cache_idle>(text, into)) return false;
  into.caches_expire = true;
  return true;
}

using S = Settings;
constexpr const char* kSwitch = "yes, on, 1, no, off or 0";
constexpr const char* kPolicy = "auto, always or never";
constexpr const char* kDuration = "a time from 10ms to 1440m, such as 30s";
constexpr const char* kCacheSize = "a size from 0 to 1024T, such as 512M";
constexpr uint64_t kMaxCache = kGiB * kMiB;

constexpr Parameter kParameters[] = {
    {"local", "Use shared memory within a node; off sends everything over verbs", kSwitch, "on",
     read_switch<&S::local>},
    {"staging", "When device data may pass through host memory; never makes that an error", kPolicy,
     "auto", read_policy<&S::staging>},
    {"dmabuf",
     "When to register device memory with the NIC; auto declines a foreign dma-buf that the "
     "kernel would move out of the GPU",
     kPolicy, "auto", read_policy<&S::dmabuf>},
    {"stats", "Print the counters and the reasons for any staging at close", kSwitch, "off",
     read_switch<&S::stats>},
    {"checksum", "Checksum every payload end to end; large device messages are then staged",
     kSwitch, "off", read_switch<&S::checksum>},
    {"cma", "Copy large host messages straight between the processes of a node", kSwitch, "on",
     read_switch<&S::cma>},
    {"remote_write",
     "Let peers write to registered regions directly; off has this process make each write",
     kSwitch, "on", read_switch<&S::remote_write>},
    {"cpu_mapping", "Reach small device buffers through a CPU mapping", kSwitch, "on",
     read_switch<&S::cpu_mapping>},
    {"pointer_cache", "Remember which pages are host memory, to save small messages a driver query",
     kSwitch, "on", read_switch<&S::pointer_cache>},
    {"yield", "Offer the core to other threads while polling finds nothing", kSwitch, "on",
     read_switch<&S::yield>},
    {"progress", "Move messages and MPI collectives on threads, while the program computes",
     kSwitch, "off", read_switch<&S::progress>},
    {"eager_credit",
     "Payload that one peer may have to buffer for us before sends turn to rendezvous",
     "a size from 0 to 1G, such as 64k", "1M", read_bounded<&S::eager_credit, parse_size, 0, kGiB>},
    {"chunk_size", "Size of a bounce or staging buffer", "a size from 64k to 64M", "1M",
     read_bounded<&S::chunk_size, parse_size, 64 * kKiB, 64 * kMiB>},
    {"chunks", "Bounce or staging buffers in use for each peer and direction",
     "a number from 1 to 64", "4", read_bounded<&S::chunks, parse_number, 1, 64>},
    {"peer_inflight", "Unfinished operations to one peer before FI_EAGAIN; 0 is no limit",
     "a number from 0 to 1000000", "0", read_bounded<&S::peer_inflight, parse_number, 0, 1000000>},
    {"connect_timeout", "How long a peer may stay silent at first contact, or after its link broke",
     kDuration, "2m", read_duration<&S::connect_timeout>},
    {"fallback", "The libfabric provider that reaches other nodes where there is no RDMA NIC",
     "other providers' names separated by commas, or none", "tcp,net", read_fallback},
    {"device", "The NICs to use", "verbs device names separated by commas, or none",
     "those nearest the GPU", read_device},
    {"port", "The NIC port to use", "a number from 1 to 255", "every active one",
     read_bounded<&S::port, parse_number, 1, 255>},
    {"gid_index", "The GID table entry to use", "a number from 0 to 255", "the best routable one",
     read_bounded<&S::gid_index, parse_number, 0, 255>},
    {"subnet", "Use only GIDs within these networks",
     "networks separated by commas, such as 10.1.0.0/16,fd00::/8", "any", read_subnets},
    {"traffic_class", "Traffic class of routed packets", "a number from 0 to 255",
     "the port's, or 0", read_bounded<&S::traffic_class, parse_number, 0, 255>},
    {"service_level", "InfiniBand service level", "a number from 0 to 15", "0",
     read_bounded<&S::service_level, parse_number, 0, 15>},
    {"pkey", "InfiniBand partition key", "a number from 0x1 to 0xffff",
     "the port's first of which it is a full member",
     read_bounded<&S::pkey, parse_number, 1, 0xffff>},
    {"rails", "Most NICs that one endpoint stripes bulk transfers across", "a number from 1 to 4",
     "4", read_bounded<&S::rails, parse_number, 1, 4>},
    {"ack_timeout", "How long a NIC waits for an acknowledgement before it sends again", kDuration,
     "1s", read_duration<&S::ack_timeout>},
    {"retries", "How often a NIC sends again before the connection is made anew",
     "a number from 0 to 7", "6", read_bounded<&S::retries, parse_number, 0, 7>},
    {"mtu", "The largest path MTU", "256, 512, 1024, 2048 or 4096", "the lesser of the two ports'",
     read_mtu},
    {"max_qps",
     "Queue pairs that an endpoint keeps on one NIC; idle connections close to make room",
     "a number from 8 to 16777216", "its share of the NIC's limit",
     read_bounded<&S::max_qps, parse_number, 8, 1 << 24>},
    {"p2p_distance", "What a GPU and a NIC must share at least, for the NIC to be given GPU memory",
     "switch, bridge, numa or any", "numa", read_p2p_distance},
    {"host_cache_size", "Host memory kept registered while not in use", kCacheSize, "16G",
     read_bounded<&S::host_cache_size, parse_size, 0, kMaxCache>},
    {"device_cache_size", "Device memory kept exported, or imported, while not in use", kCacheSize,
     "64G", read_bounded<&S::device_cache_size, parse_size, 0, kMaxCache>},
    {"cache_entries",
     "Entries that each cache keeps while not in use; an export holds a descriptor",
     "a number from 0 to 1000000", "256, and 16384 host registrations", read_cache_entries},
    {"cache_idle", "How long an unused registration, export or import is kept", kDuration,
     "no limit, but 10s for imports", read_cache_idle},
};

std::string upper_name(const Parameter& parameter) {
  std::string name = parameter.name;
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return name;
}

struct Loaded {
  Settings values;
  std::string errors;  // Describes every malformed variable. It is empty if there is none.
};

Loaded load() {
  define_settings();
  Loaded loaded;
  for (const Parameter& parameter : kParameters) {
    char* text = nullptr;
    if (fi_param_get_str(&provider(), parameter.name, &text) != 0 || *text == '\0') continue;
    if (parameter.read(text, loaded.values)) continue;
    loaded.errors +=
        fmt::format("{}FI_XE_VERBS_{}='{}' is refused: give {}", loaded.errors.empty() ? "" : "; ",
                    upper_name(parameter), text, parameter.accepted);
  }
  return loaded;
}

const Loaded& loaded() {
  // It is never destroyed, because the settings are used after static destructors have run.
  static const Loaded& once = *new Loaded(load());
  return once;
}

}  // namespace

void define_settings() {
  static constinit std::once_flag once;
  std::call_once(once, [] {
    for (const Parameter& parameter : kParameters) {
      // Every variable is declared as a string, because libfabric's own parsers would silently take
      // a typing error for a value.
      fi_param_define(&provider(), parameter.name, FI_PARAM_STRING, "%s. Give %s (default: %s).",
                      parameter.meaning, parameter.accepted, parameter.default_text);
    }
  });
}

const Settings& settings() { return loaded().values; }

Status check_settings() {
  if (loaded().errors.empty()) return {};
  return fail(FI_EINVAL, "{}", loaded().errors);
}

std::vector<std::string> unknown_settings() {
  std::vector<std::string> known;
  for (const Parameter& parameter : kParameters) known.push_back(upper_name(parameter));
  return unknown_variables("FI_XE_VERBS_", known);
}

}  // namespace xe
