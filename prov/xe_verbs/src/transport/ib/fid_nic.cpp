// Builds the fid_nic that describes the first rail's NIC in fi_info::nic.
#include <rdma/fabric.h>

#include <cstdio>

#include "topo/sysfs.hpp"
#include "transport/ib/open.hpp"
#include "transport/ib/ports.hpp"
#include "util/exceptions.hpp"

namespace xe::ib {
namespace {

// A fid_nic that owns its attribute structures and the strings that they point to.
class Description : public fid_nic {
 public:
  explicit Description(const Port& port);

  static Description& of(const ::fid* handle) {
    return static_cast<Description&>(*reinterpret_cast<fid_nic*>(const_cast<::fid*>(handle)));
  }

  const Port& port() const { return port_; }
  std::string text() const;

 private:
  Port port_;
  std::string device_id_, version_, vendor_, firmware_, address_, network_;
  fi_device_attr device_{};
  fi_bus_attr bus_{};
  fi_link_attr link_{};
};

int close(fid* handle) {
  delete &Description::of(handle);
  return 0;
}

int control(fid* handle, int command, void* argument) {
  if (command != FI_DUP) return -FI_ENOSYS;
  return catch_to_errno([&] {
    *static_cast<fid_nic**>(argument) = new Description(Description::of(handle).port());
    return 0;
  });
}

// Implements fi_tostr. It appends to `buffer`, as libfabric's own fid_nic does.
int print(const fid* handle, char* buffer, size_t size) {
  return catch_to_errno([&] {
    const size_t used = ::strnlen(buffer, size);
    std::snprintf(buffer + used, size - used, "%s", Description::of(handle).text().c_str());
    return 0;
  });
}

constinit fi_ops operations{
    sizeof(fi_ops),
    close,
    [](fid*, fid*, uint64_t) { return -FI_ENOSYS; },
    control,
    [](fid*, const char*, uint64_t, void**, void*) { return -FI_ENOSYS; },
    print,
    [](fid*, const char*, uint64_t, void*, void*) { return -FI_ENOSYS; },
};

Description::Description(const Port& port)
    : fid_nic{{FI_CLASS_NIC, nullptr, &operations}, &device_, &bus_, &link_, nullptr},
      port_(port),
      address_(describe(port.gid)),
      network_(port.is_ethernet() ? "Ethernet" : "InfiniBand") {
  const std::string directory = "/sys/class/infiniband/" + port.device;
  device_id_ = topo::read_text(directory + "/device/device");
  version_ = topo::read_text(directory + "/device/revision");
  vendor_ = topo::read_text(directory + "/device/vendor");
  firmware_ = topo::read_text(directory + "/fw_ver");
  device_ = {port_.device.data(), device_id_.data(),       version_.data(),
             vendor_.data(),      port_.pci.driver.data(), firmware_.data()};
  fi_pci_attr& pci = bus_.attr.pci;
  if (std::sscanf(port.pci.address.c_str(), "%hx:%hhx:%hhx.%hhx", &pci.domain_id, &pci.bus_id,
                  &pci.device_id, &pci.function_id) == 4) {
    bus_.bus_type = FI_BUS_PCI;
  }
  link_ = {address_.data(), size_t{128} << port.attributes.active_mtu, port.bits_per_second(),
           FI_LINK_UP, network_.data()};
}

std::string Description::text() const {
  return fmt::format(
      "    nic:\n"
      "        name: {}\n"
      "        driver: {}\n"
      "        firmware: {}\n"
      "        pci: {}\n"
      "        address: {}\n"
      "        mtu: {}\n"
      "        speed: {}\n"
      "        network_type: {}\n",
      port_.device, port_.pci.driver, firmware_, port_.pci.address, address_, link_.mtu,
      link_.speed, network_);
}

}  // namespace

fid_nic* describe_nic(const std::string& nic) {
  const auto ports = choose_ports(nic);
  return ports ? new Description(ports->front()) : nullptr;
}

std::vector<std::string> usable_nics(bool of_any_fabric) {
  std::vector<std::string> names;
  for (const Port& port : usable_ports(of_any_fabric)) {
    if (names.empty() || names.back() != port.device) names.push_back(port.device);
  }
  return names;
}

}  // namespace xe::ib
