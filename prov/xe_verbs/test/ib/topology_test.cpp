// Tests the kernel and PCI checks on made-up sysfs trees, and the choice of ports and GIDs.
#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <sched.h>

#include "topo/kernel.hpp"
#include "topo/roce.hpp"
#include "transport/ib/advertised_rails.hpp"
#include "transport/ib/ports.hpp"
#include "tree.hpp"
#include "util/subnet.hpp"

using namespace xe;
using namespace xe::topo;
using xe::test::Tree;

namespace {

bool says(const Check& check, const char* text) {
  return check && check->cause.find(text) != std::string::npos && !check->fix.empty();
}

ibv_gid_entry gid(uint32_t index, const char* address, ibv_gid_type type) {
  ibv_gid_entry entry{};
  ::inet_pton(AF_INET6, address, entry.gid.raw);
  entry.gid_index = index;
  entry.gid_type = type;
  return entry;
}

ib::Port port(const char* device, uint8_t link_layer, Shared shared, uint8_t speed) {
  ib::Port made;
  made.device = device;
  made.attributes.link_layer = link_layer;
  made.attributes.active_width = 2;
  made.attributes.active_speed = speed;
  made.distance.shared = shared;
  return made;
}

std::string names(const std::vector<ib::Port>& ports) {
  std::string text;
  for (const ib::Port& each : ports) text += each.device;
  return text;
}

}  // namespace

Test(kernel, a_module_needs_only_its_directory) {
  const Tree tree;
  cr_assert(says(check_gpu_module(tree.root), "neither the xe nor the i915"));
  tree.write("/sys/module/i915/parameters/modeset", "1");
  cr_assert(gpu_module(tree.root) == "i915" && !check_gpu_module(tree.root));
  tree.write("/sys/module/xe/parameters/force_probe", "");
  cr_assert(gpu_module(tree.root) == "xe");
}

Test(kernel, sharing_in_place_needs_a_recent_xe_or_intels_i915) {
  const Tree tree;
  const auto check = [&](const char* gpu, const char* nic) {
    return check_sharing_in_place(read_kernel(tree.root), gpu, nic);
  };
  tree.write("/proc/sys/kernel/osrelease", "6.9.3-generic");
  cr_assert(says(check("xe", "ice"), "before Linux 6.19"));
  cr_assert(!check("xe", "mlx5_core"));
  cr_assert(says(check("i915", "mlx5_core"), "mainline i915"));
  tree.write("/sys/module/i915/taint", "OE");
  cr_assert(!check("i915", "ice"));
  tree.write("/sys/module/xe/taint", "OE");
  cr_assert(!check("xe", "ice"));
  tree.write("/sys/module/xe/taint", "");
  tree.write("/proc/sys/kernel/osrelease", "6.18.9");
  cr_assert(says(check("xe", "ice"), "before Linux 6.19"));
  tree.write("/proc/sys/kernel/osrelease", "6.19.0");
  cr_assert(!check("xe", "ice"));
  tree.write("/proc/sys/kernel/osrelease", "7.0.1");
  cr_assert(!check("xe", "ice"));
  tree.write("/boot/config-7.0.1", "# CONFIG_PCI_P2PDMA is not set");
  cr_assert(says(check("xe", "mlx5_core"), "CONFIG_PCI_P2PDMA"));
  tree.write("/boot/config-7.0.1", "CONFIG_PCI_P2PDMA=y\n# CONFIG_DMABUF_MOVE_NOTIFY is not set");
  cr_assert(says(check("xe", "mlx5_core"), "CONFIG_DMABUF_MOVE_NOTIFY"));
  tree.write("/boot/config-7.0.1", "CONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y");
  cr_assert(!check("xe", "ice"));
}

Test(pci, nics_rank_by_what_they_share_with_the_gpu) {
  const Tree tree;
  const std::string top = "pci0000:10/0000:10:01.0/0000:11:00.0/";
  const std::string low = top + "0000:12:00.0/0000:13:00.0/";
  const PciDevice gpu = tree.device(low + "0000:14:00.0/0000:15:00.0", 0, "xe");
  cr_assert(gpu.driver == "xe" && gpu.numa_node == 0);
  const std::vector<PciDevice> farthest_first{
      nic_device("software", tree.root),
      tree.nic("far", "pci0000:80/0000:80:01.0/0000:81:00.0", 1),
      tree.nic("node", "pci0000:20/0000:20:01.0/0000:21:00.0", 0),
      tree.nic("bridge", "pci0000:10/0000:10:02.0/0000:1f:00.0", 0),
      tree.nic("upper", top + "0000:12:01.0/0000:18:00.0", 0),
      tree.nic("lower", low + "0000:14:01.0/0000:16:00.0", 0),
  };
  for (size_t i = 1; i < farthest_first.size(); ++i) {
    cr_assert(distance(gpu, farthest_first[i]) < distance(gpu, farthest_first[i - 1]), "%zu", i);
  }
}

Test(ports, rails_are_the_best_port_and_its_equals) {
  constexpr uint8_t kIb = IBV_LINK_LAYER_INFINIBAND;
  const std::vector<ib::Port> ports{
      port("a", IBV_LINK_LAYER_ETHERNET, Shared::pci_switch, 128),
      port("b", kIb, Shared::machine, 128), port("e", kIb, Shared::host_bridge, 64),
      port("c", kIb, Shared::host_bridge, 32), port("d", kIb, Shared::host_bridge, 64)};
  cr_assert(names(ib::best_ports(ports, 4)) == "de");
  cr_assert(names(ib::best_ports(ports, 1)) == "d");
  cr_assert(names(ib::ports_on_fabric_of(ports[4], ports)) == "becd");
  cr_assert(names(ib::ports_on_fabric_of(ports[0], ports)) == "a");
  cr_assert_eq(ports[2].bits_per_second(), 200'000'000'000);
}

Test(ports, local_ranks_begin_with_different_nics_near_their_cpus) {
  std::vector<ib::Port> ports;
  for (const char* name : {"a", "b", "c", "d"}) {
    ports.push_back(port(name, IBV_LINK_LAYER_INFINIBAND, Shared::unknown, 64));
  }
  cr_assert(names(ib::best_ports(ports, 2, 7)) == "da");
  ports[0].is_near_cpu = ports[1].is_near_cpu = false;
  cr_assert(names(ib::best_ports(ports, 4, 0)) == "cd");
  cr_assert(names(ib::best_ports(ports, 4, 1)) == "dc");
  ports[0].distance.shared = Shared::pci_switch;
  cr_assert(names(ib::best_ports(ports, 4, 1)) == "a");
}

Test(pci, a_nic_is_near_the_cpus_of_its_numa_node) {
  const Tree tree;
  tree.write("/sys/devices/system/node/node0/cpu" + std::to_string(::sched_getcpu()), "");
  tree.write("/sys/devices/system/node/node1/cpu100000", "");
  tree.write("/sys/devices/system/node/node1/cpulist", "");
  cr_assert(is_near_cpu(tree.nic("near", "pci0000:20/0000:20:01.0/0000:21:00.0", 0), tree.root));
  cr_assert(!is_near_cpu(tree.nic("far", "pci0000:80/0000:80:01.0/0000:81:00.0", 1), tree.root));
}

Test(ports, an_address_names_the_second_rail_where_it_fits) {
  const auto round_trip = [](const char* first, const char* second, uint16_t lid) {
    ib::RailList own{2, {{{.ud_qp_num = 0xabcdef, .lid = lid}, {.ud_qp_num = 0xfedcba}}}};
    own.rails[1].lid = lid != 0 ? lid + 1 : 0;
    ::inet_pton(AF_INET6, first, own.rails[0].gid.data());
    ::inet_pton(AF_INET6, second, own.rails[1].gid.data());
    wire::Address address;
    ib::advertise_rails(own, address);
    const ib::RailList seen = ib::advertised_rails(address);
    for (size_t i = 0; i < seen.count; ++i) {
      cr_assert(seen.rails[i].ud_qp_num == own.rails[i].ud_qp_num);
      cr_assert(seen.rails[i].lid == own.rails[i].lid);
      cr_assert(seen.rails[i].gid == own.rails[i].gid || (i == 1 && lid != 0));
    }
    return seen.count;
  };
  cr_assert_eq(round_trip("::ffff:10.0.0.1", "::ffff:192.168.200.9", 0), 2);
  cr_assert_eq(round_trip("fe80::1:2:3:4", "fe80::5:6:7:8", 0xbeef), 2);
  cr_assert_eq(round_trip("fd00:1::1", "fd00:2::1", 0), 1);
}

Test(ports, routable_gids_come_first) {
  std::vector<ibv_gid_entry> worst_first{
      gid(0, "::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V1), gid(1, "fe80::1", IBV_GID_TYPE_ROCE_V2),
      gid(2, "fd00::1", IBV_GID_TYPE_ROCE_V2), gid(3, "::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V2)};
  for (; !worst_first.empty(); worst_first.pop_back()) {
    cr_assert(ib::best_gid(worst_first) == &worst_first.back());
  }
  cr_assert(ib::best_gid(worst_first) == nullptr);
  const std::array self_assigned{gid(0, "::ffff:169.254.0.1", IBV_GID_TYPE_ROCE_V2),
                                 gid(1, "fd00::1", IBV_GID_TYPE_ROCE_V2)};
  cr_assert_eq(ib::best_gid(self_assigned)->gid_index, 1);
}

Test(ports, a_full_membership_comes_first) {
  const std::vector<uint16_t> keys{0x7fff, 0x8000, 0x0012, 0x8034, 0x8012};
  cr_assert(ib::best_pkey(keys, std::nullopt) == 3);
  cr_assert(ib::best_pkey(keys, 0x12) == 4);
  cr_assert(ib::best_pkey(keys, 0xffff) == 0);
  cr_assert(ib::best_pkey(std::span(keys).first(3), std::nullopt) == 0);
  cr_assert(!ib::best_pkey(keys, 0x56));
}

Test(ports, the_traffic_class_is_the_drivers_or_that_of_rdma_cm) {
  const Tree tree;
  cr_assert_eq(roce_traffic_class("nic", 2, tree.root), 0);
  tree.write("/sys/class/infiniband/nic/tc/2/traffic_class", "");
  tree.write("/sys/kernel/config/rdma_cm/nic/ports/2/default_roce_tos", "160");
  cr_assert_eq(roce_traffic_class("nic", 2, tree.root), 160);
  tree.write("/sys/class/infiniband/nic/tc/2/traffic_class", "Global tclass=106");
  cr_assert_eq(roce_traffic_class("nic", 2, tree.root), 106);
}

Test(ports, a_subnet_holds_the_gids_with_its_prefix) {
  const auto subnets = parse_subnets("10.1.128.0/17, FD00::/8").value();
  const auto holds = [&](size_t index, const char* address) {
    return subnets.at(index).contains(gid(0, address, IBV_GID_TYPE_ROCE_V2).gid.raw);
  };
  cr_assert(holds(0, "::ffff:10.1.255.1") && holds(1, "fdab::1"));
  cr_assert(!holds(0, "::ffff:10.1.127.1") && !holds(0, "::10.1.128.1") && !holds(1, "fc00::1"));
  for (const char* bad : {"10.1.0.0", "10.1.0.0/33", "10/8", "10.1/16", "fd00::/129", ",", "/8"}) {
    cr_assert(!parse_subnets(bad), "%s", bad);
  }
}
