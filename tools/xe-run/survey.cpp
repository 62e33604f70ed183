#include "xe-run/survey.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <cstdlib>
#include <sstream>

#include "common/unique_fd.hpp"
#include "gpu/device.hpp"
#include "gpu/level_zero.hpp"
#include "transport/ib/ports.hpp"
#include "util/pci_ids.hpp"
#include "util/settings.hpp"

namespace xe::run {
namespace {

// Names the nearest NICs by the provider's own ranking. Equally near ones are all named, since the
// provider stripes across them.
std::string nearest_nics(std::vector<ib::Port> ports, const gpu::Device& device) {
  const topo::PciDevice card = topo::pci_device(device.info().pci_address);
  for (ib::Port& port : ports) port.distance = topo::distance(card, port.pci);
  std::string names;
  std::string previous;
  for (const ib::Port& port : ib::best_ports(std::move(ports), settings().rails)) {
    if (port.device != previous) names += (names.empty() ? "" : ",") + port.device;
    previous = port.device;
  }
  return names;
}

// A line for each field of each tile.
std::string describe_tiles() {
  ::unsetenv("ZE_AFFINITY_MASK");
  if (gpu::devices().empty()) return "";
  std::vector<ib::Port> usable = ib::list_ports();
  std::erase_if(usable, [](const ib::Port& port) { return port.problem.has_value(); });

  std::string lines;
  size_t index = 0;
  for (const gpu::Device* device : gpu::devices()) {
    auto* const handle = static_cast<ze_device_handle_t>(device->handle());
    uint32_t tiles = 0;
    XE_ZE_RESULT(zeDeviceGetSubDevices, handle, &tiles, nullptr);
    const std::string fields =
        fmt::format("{} at {}\n{}\n{}\n{}\n", device->info().name, device->info().pci_address,
                    nearest_nics(usable, *device), device->info().integrated,
                    is_before_xe2(device->info().pci_device_id));
    if (tiles == 0) lines += fmt::format("{}\n{}", index, fields);
    for (uint32_t tile = 0; tile < tiles; ++tile) {
      lines += fmt::format("{}.{}\n{}", index, tile, fields);
    }
    ++index;
  }
  return lines;
}

std::vector<Tile> parse_tiles(const std::string& text) {
  std::istringstream lines(text);
  std::vector<Tile> tiles;
  for (Tile tile; std::getline(lines, tile.mask);) {
    std::string integrated;
    std::string before_xe2;
    for (std::string* field : {&tile.gpu, &tile.nics, &integrated, &before_xe2}) {
      std::getline(lines, *field);
    }
    tile.integrated = integrated == "true";
    tile.before_xe2 = before_xe2 == "true";
    tiles.push_back(tile);
  }
  return tiles;
}

}  // namespace

Result<std::vector<Tile>> survey_tiles() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return fail_call("pipe2");
  const UniqueFd reader(ends[0]);
  UniqueFd writer(ends[1]);
  const pid_t child = ::fork();
  if (child < 0) return fail_call("fork");
  if (child == 0) {
    // A closing mark distinguishes a whole answer from a crash. The exit status cannot, since
    // SIGCHLD may be ignored.
    ::dprintf(writer.get(), "%s.", describe_tiles().c_str());
    ::_exit(0);
  }
  writer = {};
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t size = 0; (size = ::read(reader.get(), block.data(), block.size())) > 0;) {
    text.append(block.data(), size);
  }
  ::waitpid(child, nullptr, 0);
  if (!text.ends_with('.')) {
    return fail(FI_EIO,
                "a driver crashed while listing GPUs and NICs; --all-devices goes on regardless");
  }
  text.pop_back();
  return parse_tiles(text);
}

}  // namespace xe::run
