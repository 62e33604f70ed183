// Tests xe-doctor's drawing of the PCI topology.
#include "xe-doctor/topology.hpp"

#include <criterion/criterion.h>

using xe::doctor::draw_topology;

Test(topology, shows_only_the_bridges_where_routes_part) {
  const std::vector<std::string> card{"pci0000:15", "15:01.0", "16:00.0", "17:00.0", "18:00.0"};
  const std::vector<std::string> beside{"pci0000:15", "15:01.0", "16:00.0", "17:01.0", "19:00.0"};
  std::string drawn;
  for (const std::string& line : draw_topology({
           {{"18:00.0", "xe", card, 0}, "GPU 0"},
           {{"18:00.0", "xe", card, 0}, "GPU 1"},
           {{"98:00.0", "xe", {"pci0000:97", "97:01.0", "98:00.0"}, 1}, "GPU 2"},
           {{"19:00.0", "mlx5_core", beside, 0}, "NIC mlx5_0:1"},
           {{}, "NIC virtual:1"},
       })) {
    drawn += line + '\n';
  }
  cr_assert_str_eq(drawn.c_str(), R"(this machine
|- NUMA node 0
|  `- host bridge pci0000:15
|     `- bridge 16:00.0
|        |- card 18:00.0
|        |  |- GPU 0 at 18:00.0
|        |  `- GPU 1 at 18:00.0
|        `- NIC mlx5_0:1 at 19:00.0
|- NUMA node 1
|  `- host bridge pci0000:97
|     `- GPU 2 at 98:00.0
`- not on a PCI bus
   `- NIC virtual:1
)");
}
