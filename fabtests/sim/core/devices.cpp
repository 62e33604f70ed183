#include "core/devices.hpp"

#include <algorithm>

namespace xe::sim {
namespace {

template <class T>
T* create() {
  auto object = std::make_shared<T>();
  enrol(object);
  return object.get();
}

bool mask_names(const std::string& entry) {
  const auto mask = environment("ZE_AFFINITY_MASK");
  const auto entries = split(mask, ',');
  return mask.empty() || mask == "default" ||
         std::find(entries.begin(), entries.end(), entry) != entries.end();
}

Device* create_device(Driver& driver, unsigned card, int tile) {
  auto* device = create<Device>();
  device->driver = &driver;
  device->card = card;
  device->tile = tile;
  const auto& given = settings().pci;
  device->pci = card < given.size() ? given[card] : PciAddress{0, (0x18 + 0x10 * card) % 256, 0, 0};
  return device;
}

// `next_flat` numbers the machine's tiles, which is what the mask counts unless it is COMPOSITE.
void add_card(Driver& driver, unsigned card, unsigned& next_flat) {
  const int tiles = settings().tiles.value_or(driver.xe2 ? 1 : 2);
  const auto hierarchy = environment("ZE_FLAT_DEVICE_HIERARCHY");
  const bool combined = hierarchy == "COMBINED";
  const bool flat = hierarchy == "FLAT" || combined || (hierarchy != "COMPOSITE" && !driver.xe2);

  std::vector<Device*> visible;
  for (int tile = 0; tile < tiles; ++tile) {
    const auto name = std::to_string(flat ? next_flat + tile : card);
    if (mask_names(name) || (!flat && mask_names(name + '.' + std::to_string(tile)))) {
      visible.push_back(create_device(driver, card, tiles > 1 ? tile : -1));
    }
  }
  next_flat += tiles;

  if (visible.size() > 1 && (!flat || combined)) {
    Device* root = create_device(driver, card, -1);
    root->tiles = visible.size();
    root->subdevices = visible;
    for (Device* tile : visible) {
      tile->is_subdevice = true;
      tile->parent = root;
    }
    if (!flat) visible = {root};
  }
  driver.devices.insert(driver.devices.end(), visible.begin(), visible.end());
}

void choose_behaviour(Driver& driver) {
  const Settings& all = settings();
  const auto& devices = driver.devices;
  const bool has_peers = all.peer != Peer::none && devices.front()->card != devices.back()->card;
  const auto turned_off = [](const char* debug_key) {
    return environment("NEOReadDebugKeys") == "1" && environment(debug_key) == "0";
  };
  driver.release = all.release.value_or(driver.xe2 ? 2631 : 2540);
  driver.pools = all.pooling.value_or(driver.xe2 && driver.release >= 2540 && devices.size() == 1 &&
                                      !turned_off("EnableDeviceUsmAllocationPool"));
  driver.recycles = all.recycling.value_or(driver.xe2);
  driver.compresses = all.compression.value_or(driver.xe2 && driver.release >= 2509 &&
                                               !turned_off("RenderCompressedBuffersEnabled") &&
                                               (!has_peers || all.decompression));
}

struct Machine {
  std::vector<Driver*> drivers;

  Machine() {
    const Profile profile = settings().profile;
    Driver* const families[] = {create<Driver>(), create<Driver>()};
    families[1]->xe2 = true;
    const unsigned cards = settings().cards.value_or(profile == Profile::battlemage ? 1 : 2);
    unsigned next_flat = 0;
    for (unsigned card = 0; card < cards; ++card) {
      const bool xe2 = profile == Profile::mixed ? card % 2 == 1 : profile == Profile::battlemage;
      add_card(*families[xe2 ? 1 : 0], card, next_flat);
    }
    for (Driver* driver : families) {
      if (driver->devices.empty()) continue;
      choose_behaviour(*driver);
      drivers.push_back(driver);
    }
  }
};

}  // namespace

const std::vector<Driver*>& drivers() { return the<Machine>().drivers; }

}  // namespace xe::sim
