// Finds a RoCE port's traffic class in sysfs and configfs.
#include "topo/roce.hpp"

#include <fmt/core.h>

#include <charconv>

#include "topo/sysfs.hpp"

namespace xe::topo {

uint8_t roce_traffic_class(const std::string& device, unsigned port, const std::string& root) {
  constexpr std::string_view kGlobal = "Global tclass=";
  std::string text =
      read_text(fmt::format("{}/sys/class/infiniband/{}/tc/{}/traffic_class", root, device, port));
  text = text.starts_with(kGlobal)
             ? text.substr(kGlobal.size())
             : read_text(fmt::format("{}/sys/kernel/config/rdma_cm/{}/ports/{}/default_roce_tos",
                                     root, device, port));
  uint8_t traffic_class = 0;
  std::from_chars(text.data(), text.data() + text.size(), traffic_class);
  return traffic_class;
}

}  // namespace xe::topo
