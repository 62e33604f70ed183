#include "machine/sysfs.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <bit>
#include <filesystem>
#include <fstream>
#include <map>

#include "kernels/compiler.hpp"
#include "machine/common.hpp"
#include "machine/machine.hpp"
#include "uapi/drm.hpp"

namespace xe::intel {
namespace {

namespace fs = std::filesystem;

// Both by path, without the first slash.
struct Tree {
  std::map<fs::path, std::string> files;
  std::map<fs::path, fs::path> links;
};

// The driver finds a card's root port by counting upwards, past the card's own PCIe switch.
fs::path pci_folder(unsigned card) {
  constexpr unsigned kFirstBus = 0xb0;
  const unsigned bus = kFirstBus + 4 * card;
  return fmt::format(
      "sys/devices/pci0000:{0:x}/0000:{0:x}:01.0/0000:{1:x}:00.0/0000:{2:x}:01.0/0000:{3:x}:00.0",
      bus, bus + 1, bus + 2, bus + 3);
}

// Start, end and flags of the registers' BAR, of its upper half, and of the memory's BAR.
std::string resources() {
  constexpr const char* kLine = "{:#018x} {:#018x} {:#018x}";
  constexpr uint64_t kMemoryStart = 1024 * kGiB;
  const uint64_t size = std::bit_ceil(machine().bar * machine().tiles);
  return fmt::format(kLine, 0x80000000, 0x80ffffff, 0x140204) + '\n' + fmt::format(kLine, 0, 0, 0) +
         '\n' + fmt::format(kLine, kMemoryStart, kMemoryStart + size - 1, 0x14220c);
}

void add_card(Tree& tree, unsigned card) {
  const fs::path device = pci_folder(card);
  const std::string address = device.filename();
  const unsigned minor = uapi::kFirstRenderMinor + card;
  const std::string render = fmt::format("renderD{}", minor);
  const std::string primary = fmt::format("card{}", card);
  const fs::path driver = fs::path("sys/bus/pci/drivers") / machine().driver_name();

  tree.files["dev/dri/" + render] = std::to_string(card);
  tree.links["dev/dri/by-path/pci-" + address + "-render"] = "dev/dri/" + render;
  tree.links[fmt::format("sys/dev/char/{}:{}", uapi::kDrmMajor, minor)] = device / "drm" / render;
  for (const std::string& node : {render, primary}) {
    tree.links["sys/class/drm/" + node] = device / "drm" / node;
    tree.links[device / "drm" / node / "device"] = device;
  }
  tree.links["sys/bus/pci/devices/" + address] = device;
  tree.links[device / "driver"] = driver;
  tree.links[driver / address] = device;

  tree.files[device / "vendor"] = "0x8086";
  tree.files[device / "device"] = fmt::format("{:#06x}", machine().model.device_id);
  tree.files[device / "class"] = machine().model.renders ? "0x030000" : "0x038000";
  tree.files[device / "numa_node"] = "0";
  tree.files[device / "resource"] = resources();
  constexpr const char* kMegahertz = "2050";
  tree.files[device / "drm" / primary / "gt_max_freq_mhz"] = kMegahertz;
  for (unsigned tile = 0; tile < machine().tiles; ++tile) {
    tree.files[device / fmt::format("tile{0}/gt{0}/freq0/max_freq", tile)] = kMegahertz;
  }
}

void write_tree(const Tree& tree, const fs::path& root) {
  fs::create_directories(root);
  for (const auto& [path, text] : tree.files) {
    fs::create_directories((root / path).parent_path());
    std::ofstream file;
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file.open(root / path);
    file << text << '\n' << std::flush;
  }
  for (const auto& [path, target] : tree.links) {
    fs::create_directories((root / path).parent_path());
    // As in sysfs, a link ends with its target's name, also if that is an ancestor.
    const fs::path way = target.parent_path().lexically_relative(path.parent_path());
    fs::create_symlink(way / target.filename(), root / path);
  }
}

// A tree is named after its content and appears by a rename, so any number of ranks can share it.
std::string make_root() {
  Tree tree;
  for (unsigned card = 0; card < machine().cards; ++card) add_card(tree, card);
  std::string content;
  for (const auto& [path, text] : tree.files) content += path.string() + text;
  for (const auto& [path, target] : tree.links) content += path.string() + target.string();
  const std::string root =
      fmt::format("{}/sysfs/{:016x}", sim::cache_directory(), std::hash<std::string>{}(content));
  try {
    if (!fs::exists(root)) {
      const std::string partial = fmt::format("{}.{}.{}", root, getpid(), nanoseconds_now());
      write_tree(tree, partial);
      if (rename(partial.c_str(), root.c_str()) != 0) fs::remove_all(partial);
    }
    return fs::canonical(root);
  } catch (const std::exception& error) {
    fmt::print(stderr, "xe_sim: cannot write {} (set XE_SIM_CACHE): {}\n", root, error.what());
    return {};
  }
}

}  // namespace

const std::string& sysfs_root() {
  static const auto* const root = new std::string(make_root());
  return *root;
}

}  // namespace xe::intel
