// Lists the NIC ports, finds each one's GID and partition key, and ranks them.
#include "transport/ib/ports.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <mutex>
#include <tuple>

#include "common/launcher.hpp"
#include "common/values.hpp"
#include "gpu/device.hpp"
#include "topo/roce.hpp"
#include "transport/ib/verbs.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

namespace xe::ib {
namespace {

using topo::Problem;

// Returns the comma-separated names in FI_XE_VERBS_DEVICE.
std::vector<std::string> named_devices() {
  std::vector<std::string> names(1);
  for (const char letter : settings().device) {
    if (letter == ',') {
      names.emplace_back();
    } else if (letter != ' ') {
      names.back() += letter;
    }
  }
  std::erase(names, "");
  return names;
}

// Ranks a GID for best_gid(); lower is better. 169.254.0.0/16 counts as link-local.
int gid_rank(const ibv_gid_entry& entry) {
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return 3;
  in6_addr ip{};
  std::memcpy(&ip, entry.gid.raw, sizeof ip);
  if (!IN6_IS_ADDR_V4MAPPED(&ip)) return IN6_IS_ADDR_LINKLOCAL(&ip) ? 2 : 1;
  return ip.s6_addr[12] == 169 && ip.s6_addr[13] == 254 ? 2 : 0;
}

bool is_outside_subnets(const ibv_gid_entry& entry) {
  const auto holds_it = [&](const Subnet& subnet) { return subnet.contains(entry.gid.raw); };
  return !settings().subnets.empty() && std::ranges::none_of(settings().subnets, holds_it);
}

void find_gid(ibv_context* context, Port& port) {
  const auto wanted = settings().gid_index;
  std::vector<ibv_gid_entry> entries;
  // Only the first 256 GIDs are usable, because ibv_ah_attr holds the index in one byte.
  for (int index = 0; index < std::min(port.attributes.gid_tbl_len, 256); ++index) {
    if (wanted && *wanted != static_cast<uint64_t>(index)) continue;
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, port.number, index, &entry, 0) == 0) entries.push_back(entry);
  }
  const size_t outside = std::erase_if(entries, is_outside_subnets);
  if (const ibv_gid_entry* best = best_gid(entries)) {
    std::memcpy(port.gid.data(), best->gid.raw, port.gid.size());
    port.gid_index = best->gid_index;
  } else if (outside > 0) {
    port.problem = {port.name() + " has no GID within FI_XE_VERBS_SUBNET",
                    "give the network of a GID that ibv_devinfo -v lists, or unset it"};
    port.problem_is_setting = true;
  } else if (wanted) {
    port.problem = {fmt::format("{} has no GID at FI_XE_VERBS_GID_INDEX={}", port.name(), *wanted),
                    "give an index that ibv_devinfo -v lists, or unset it"};
    port.problem_is_setting = true;
  } else {
    port.problem = {port.name() + " has no GID", "give its network interface an IP address"};
  }
}

void find_partition(ibv_context* context, Port& port) {
  std::vector<uint16_t> keys(port.attributes.pkey_tbl_len);
  for (size_t index = 0; index < keys.size(); ++index) {
    __be16 key = 0;
    if (ibv_query_pkey(context, port.number, int(index), &key) == 0) keys[index] = ntohs(key);
  }
  const auto wanted = settings().pkey;
  const auto index = best_pkey(keys, wanted);
  port.pkey_index = index.value_or(0);
  if (index || !wanted) return;
  port.problem = {
      fmt::format("{} is not in partition FI_XE_VERBS_PKEY={:#x}", port.name(), *wanted),
      "give a key that the subnet manager has assigned, or unset it"};
  port.problem_is_setting = true;
}

// Fills in the port's attributes and addressing, or records why it cannot be used.
void examine(ibv_context* context, Port& port) {
  const auto queried =
      check_verb("ibv_query_port", ibv_query_port(context, port.number, &port.attributes));
  if (!queried) {
    port.problem = {port.name() + ": " + queried.error().cause, "see the kernel's log"};
  } else if (port.attributes.state != IBV_PORT_ACTIVE) {
    port.problem = {port.name() + " is not active",
                    "check its cable and interface, and on InfiniBand the subnet manager"};
  } else {
    port.traffic_class = settings().traffic_class.value_or(
        port.is_ethernet() ? topo::roce_traffic_class(port.device, port.number) : 0);
    find_gid(context, port);
    if (!port.problem) find_partition(context, port);
  }
}

// Appends the device's ports to `ports`, or one entry with a problem if the device is unusable.
void add_device_ports(ibv_device* device, std::vector<Port>& ports) {
  Port port;
  port.device = ibv_get_device_name(device);
  port.pci = topo::nic_device(port.device);
  port.is_near_cpu = topo::is_near_cpu(port.pci);
  const auto unusable = [&](const std::string& why, const char* fix) {
    port.problem = {port.device + ": " + why, fix};
    ports.push_back(port);
  };
  if (device->transport_type != IBV_TRANSPORT_IB) {
    return unusable("it speaks neither InfiniBand nor RoCE", "switch it from iWARP to RoCE v2");
  }
  const auto context = create("ibv_open_device", [&] { return ibv_open_device(device); });
  if (!context) return unusable(context.error().cause, "give this user access to /dev/infiniband");
  ibv_device_attr limits{};
  const auto queried = check_verb("ibv_query_device", ibv_query_device(context->get(), &limits));
  if (!queried) return unusable(queried.error().cause, "see the kernel's log");
  const auto wanted = settings().port;
  if (wanted > limits.phys_port_cnt) {
    port.problem_is_setting = true;
    return unusable(fmt::format("it has no port FI_XE_VERBS_PORT={}", *wanted),
                    "give a port that ibv_devinfo lists, or unset it");
  }
  for (unsigned number = 1; number <= limits.phys_port_cnt; ++number) {
    if (wanted && *wanted != number) continue;
    port.number = number;
    examine(context->get(), ports.emplace_back(port));
  }
}

void measure_distances(std::vector<Port>& ports) {
  std::vector<topo::PciDevice> gpus;
  for (const gpu::Device* device : gpu::devices()) {
    gpus.push_back(topo::pci_device(device->info().pci_address));
  }
  for (Port& port : ports) port.distance = topo::distance(gpus, port.pci);
}

Failure failure_from(int code, const Problem& problem) {
  return fail(code, "{}: {}", problem.cause, problem.fix);
}

// Returns the ports of the devices in FI_XE_VERBS_DEVICE, in that order. Each device must have a
// usable port.
Result<std::vector<Port>> named_ports(const std::vector<Port>& all) {
  std::vector<Port> chosen;
  for (const std::string& name : named_devices()) {
    Problem problem{fmt::format("FI_XE_VERBS_DEVICE names '{}', which is not here", name),
                    "give names that ibv_devices lists, or none"};
    const size_t before = chosen.size();
    for (const Port& port : all) {
      if (port.device != name) continue;
      if (port.problem) {
        problem = *port.problem;
      } else {
        chosen.push_back(port);
      }
    }
    if (chosen.size() == before) return failure_from(FI_EINVAL, problem);
  }
  chosen.resize(std::min<size_t>(chosen.size(), settings().rails));
  return chosen;
}

Result<std::vector<Port>> choose_among(const std::vector<Port>& all) {
  if (!named_devices().empty()) return named_ports(all);
  std::vector<Port> usable;
  Failure failure = failure_from(FI_ENODEV, no_nic());
  for (const Port& port : all) {
    if (!port.problem) {
      usable.push_back(port);
    } else if (failure.value().code == FI_ENODEV) {
      failure = failure_from(port.problem_is_setting ? FI_EINVAL : FI_ENODEV, *port.problem);
    }
  }
  if (usable.empty()) return failure;
  if (usable.size() > 1) measure_distances(usable);
  return best_ports(std::move(usable), settings().rails,
                    local_rank().value_or(std::nullopt).value_or(0));
}

struct Choice {
  std::vector<Port> usable;
  std::vector<Port> rails;
};

// Opening every device is slow, so the first successful choice is kept for the life of the process.
Result<const Choice*> make_choice() {
  static constinit std::mutex mutex;
  static constinit const Choice* choice = nullptr;
  const std::lock_guard lock(mutex);
  if (choice != nullptr) return choice;
  if (normalized(settings().device) == "none") return fail(FI_ENODEV, "FI_XE_VERBS_DEVICE=none");
  std::vector<Port> ports = list_ports();
  const auto rails = choose_among(ports);
  if (!rails) return fail(rails);
  std::erase_if(ports, [](const Port& port) { return port.problem.has_value(); });
  choice = new Choice{std::move(ports), *rails};
  for (const Port& port : *rails) {
    log_info("using {} with GID {} ({}); seen from the GPU it is {}", port.name(), port.gid_index,
             describe(port.gid), topo::describe(port.distance));
  }
  return choice;
}

}  // namespace

uint64_t Port::bits_per_second() const {
  // active_width and active_speed each have one bit set, whose position indexes these tables.
  constexpr std::array<uint64_t, 5> kWidths{1, 4, 8, 12, 2};
  constexpr std::array<uint64_t, 8> kMegabits{2500,  5000,  10000, 10000,
                                              14000, 25000, 50000, 100000};
  const size_t width = std::countr_zero(attributes.active_width);
  const size_t speed = std::countr_zero(attributes.active_speed);
  if (width >= kWidths.size() || speed >= kMegabits.size()) return 0;
  return kWidths[width] * kMegabits[speed] * 1000000;
}

std::string Port::name() const { return fmt::format("{}:{}", device, number); }

std::vector<Port> list_ports() {
  std::vector<Port> ports;
  const auto names = named_devices();
  int count = 0;
  const Owned<ibv_device*> devices(ibv_get_device_list(&count));
  for (int i = 0; devices && i < count; ++i) {
    ibv_device* device = devices.get()[i];
    if (names.empty() || std::count(names.begin(), names.end(), ibv_get_device_name(device)) > 0) {
      add_device_ports(device, ports);
    }
  }
  return ports;
}

Problem no_nic() {
  return {"libibverbs finds no RDMA NIC",
          "load the NIC's driver and ib_uverbs, and install its rdma-core provider"};
}

Result<std::vector<Port>> choose_ports(const std::string& nic) {
  if (nic.empty()) return make_choice().map([](const Choice* choice) { return choice->rails; });
  std::vector<Port> ports = usable_ports(true);
  std::erase_if(ports, [&](const Port& port) { return port.device != nic; });
  if (!ports.empty()) return best_ports(std::move(ports), settings().rails);
  return fail(FI_EINVAL,
              "the domain '{}' is no usable NIC: give one that fi_info -p xe_verbs lists", nic);
}

std::vector<Port> ports_on_fabric_of(const Port& chosen, std::vector<Port> ports) {
  std::erase_if(ports,
                [&](const Port& port) { return port.is_ethernet() != chosen.is_ethernet(); });
  return ports;
}

std::vector<Port> usable_ports(bool of_any_fabric) {
  const auto made = make_choice();
  if (!made) return {};
  if (of_any_fabric) return (*made)->usable;
  return ports_on_fabric_of((*made)->rails.front(), (*made)->usable);
}

std::vector<Port> best_ports(std::vector<Port> usable, size_t most, uint64_t local_rank) {
  const auto rank = [](const Port& port) {
    return std::tuple(port.is_ethernet(), port.distance, !port.is_near_cpu,
                      ~port.bits_per_second());
  };
  // Equal ports are ordered by name, so that the rails of every node pair up in the same order.
  std::sort(usable.begin(), usable.end(), [&](const Port& a, const Port& b) {
    return std::tuple(rank(a), a.device, a.number) < std::tuple(rank(b), b.device, b.number);
  });
  if (usable.empty()) return usable;
  while (rank(usable.back()) != rank(usable.front())) usable.pop_back();
  const auto first = static_cast<ptrdiff_t>(local_rank % usable.size());
  std::rotate(usable.begin(), usable.begin() + first, usable.end());
  usable.resize(std::min(usable.size(), most));
  return usable;
}

const ibv_gid_entry* best_gid(std::span<const ibv_gid_entry> entries) {
  const auto best = std::min_element(
      entries.begin(), entries.end(),
      [](const ibv_gid_entry& a, const ibv_gid_entry& b) { return gid_rank(a) < gid_rank(b); });
  return best == entries.end() ? nullptr : &*best;
}

std::optional<uint16_t> best_pkey(std::span<const uint16_t> keys, std::optional<uint64_t> wanted) {
  constexpr unsigned kFullMember = 0x8000;
  std::optional<uint16_t> limited;
  for (size_t index = 0; index < keys.size(); ++index) {
    const unsigned partition = keys[index] & ~kFullMember;
    if (partition == 0 || (wanted && partition != (*wanted & ~kFullMember))) continue;
    if ((keys[index] & kFullMember) != 0) return index;
    if (!limited) limited = index;
  }
  return limited;
}

ibv_ah_attr make_ah_attr(const Port& port, const Gid& gid, uint16_t lid) {
  constexpr size_t kSubnetPrefix = 8;
  ibv_ah_attr ah_attr{};
  ah_attr.dlid = lid;
  ah_attr.sl = settings().service_level;
  ah_attr.port_num = port.number;
  ah_attr.is_global = port.is_ethernet() || (port.attributes.flags & IBV_QPF_GRH_REQUIRED) != 0 ||
                      std::memcmp(gid.data(), port.gid.data(), kSubnetPrefix) != 0;
  std::memcpy(ah_attr.grh.dgid.raw, gid.data(), gid.size());
  ah_attr.grh.sgid_index = port.gid_index;
  ah_attr.grh.hop_limit = 255;
  ah_attr.grh.traffic_class = port.traffic_class;
  return ah_attr;
}

std::string describe(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

}  // namespace xe::ib
